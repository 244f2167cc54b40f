"""`ablate`."""

from argparse import Namespace

from harness.cli.series import run_and_report
from harness.lab.ablation.experiments import cases_of
from harness.lab.ablation.run import Ablation


def ablate(arguments: Namespace) -> int:
    job = Ablation(cases_of(arguments.experiments), arguments.command_line)
    return run_and_report(job, arguments)
