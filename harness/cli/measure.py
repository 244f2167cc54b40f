"""`run` and `ladder`."""

from argparse import Namespace

from harness.cli.output import OutputFolder, progress
from harness.cli.selection import one_problem, problem_of, stages_named, with_knobs
from harness.lab.ladder import Ladder
from harness.report.render import print_tables, write_reports
from harness.spec import results
from harness.spec.errors import KernelError, MachineError, Unsupported
from harness.stage import find_stage

_DEFAULT_SIZES = (2048, 4096, 8192)
_ERROR_OF_STATUS = {results.DECLINED: Unsupported, results.NEEDS_HOPPER: MachineError}


def run(arguments: Namespace) -> int:
    stage, problem = find_stage(arguments.stage), one_problem(arguments)
    stage = with_knobs(stage, arguments, problem)
    job = Ladder([problem], [stage], "ladder", arguments.command_line)
    job.run(arguments.sustained, progress)
    (row,) = job.results.rows
    if row.status != results.OK:
        kind = _ERROR_OF_STATUS.get(row.status, KernelError)
        raise kind(f"{row.kernel} on {problem}: {row.status}: {row.detail}")
    print_tables(job.results)
    return 0


def ladder(arguments: Namespace) -> int:
    sizes = arguments.sizes or (() if arguments.shapes else _DEFAULT_SIZES)
    shapes = [*((size,) * 3 for size in sizes), *(arguments.shapes or ())]
    problems = [problem_of(shape, arguments.dtype) for shape in shapes]
    job = Ladder(
        problems, stages_named(arguments.stages or ["all"]), "ladder", arguments.command_line
    )
    return run_and_report(job, arguments)


def run_and_report(job: Ladder, arguments: Namespace) -> int:
    name = f"{job.results.kind}.json"
    folder = OutputFolder(arguments, [name])
    try:
        job.run(arguments.sustained, progress, keep=lambda now: now.save(folder.claim() / name))
    finally:
        if job.results.rows:
            print_tables(job.results)
            write_reports(job.results, folder.path)
            progress(f"wrote {folder.path / name}, with its tables and plots")
    return int(any(row.status in results.FAILURES for row in job.results.rows))
