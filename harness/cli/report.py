"""`report`."""

from argparse import Namespace

from harness.cli.output import progress
from harness.report.render import print_tables, write_reports
from harness.spec.results import Results


def report(arguments: Namespace) -> int:
    results = Results.load(arguments.results)
    print_tables(results)
    written = write_reports(results, arguments.out or arguments.results.parent)
    progress(f"wrote {', '.join(map(str, written))}")
    return 0
