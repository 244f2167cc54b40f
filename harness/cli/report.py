"""`report`."""

from argparse import Namespace

from harness.cli.output import is_committed, progress
from harness.report.render import print_tables, write_reports
from harness.spec.errors import InputError
from harness.spec.results import Results


def report(arguments: Namespace) -> int:
    results, folder = Results.load(arguments.results), arguments.out or arguments.results.parent
    source = folder / f"{results.kind}.json"
    if source.exists() and not source.samefile(arguments.results) and is_committed(folder):
        raise InputError(f"the reports in {folder} are drawn from {source}: choose another --out")
    print_tables(results)
    written = write_reports(results, folder)
    progress(f"wrote {', '.join(map(str, written))}")
    return 0
