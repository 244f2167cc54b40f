"""`profile`."""

import shutil
import tempfile
from argparse import Namespace
from pathlib import Path

from harness.cli.output import OutputFolder, progress
from harness.cli.selection import common_op, matmul_problem, one_problem, stages_named, with_knobs
from harness.lab.entrant import Entrant
from harness.lab.matmul_entrant import MatmulEntrant
from harness.lab.profile import profile as profile_stages
from harness.report.profile import profile_table
from harness.report.render import print_table
from harness.spec.errors import InputError


def profile(arguments: Namespace) -> int:
    stages: list[Entrant]
    if arguments.stages == ["matmul"]:
        if arguments.knobs:
            raise InputError(
                "matmul chooses its own knobs: profile harness/kernels/persistent instead"
            )
        stages, problem = [MatmulEntrant()], matmul_problem(arguments)
    else:
        named = stages_named(arguments.stages)
        common_op(named)
        problem = one_problem(arguments, named[0])
        stages = [with_knobs(stage, arguments, problem) for stage in named]
    report = f"{stages[0].name if len(stages) == 1 else 'stages'}.ncu-rep"
    folder = OutputFolder(arguments, [report, *(f"{stage.name}.json" for stage in stages)])
    progress(f"{problem}: profiling {', '.join(stage.name for stage in stages)}")
    with tempfile.TemporaryDirectory() as scratch:
        profiles = profile_stages(stages, problem, Path(scratch, report))
        shutil.move(Path(scratch, report), folder.claim() / report)
    for summary in profiles:
        summary.save(folder.path / f"{summary.kernel}.json")
        print_table(profile_table(summary))
    progress(f"kept {folder.path / report}: open it with ncu-ui")
    return 0
