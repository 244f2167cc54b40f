"""`run` and `ladder`."""

from argparse import Namespace

from harness.cli.output import OutputFolder, progress
from harness.cli.selection import common_op, one_problem, problem_of, stages_named, with_knobs
from harness.lab.ladder import Ladder
from harness.report.render import print_tables, write_reports
from harness.spec import results
from harness.spec.errors import KernelError, MachineError, Unsupported
from harness.stage import find_stage

_DEFAULT_SHAPES: dict[str, list[int | tuple[int, int]]] = {
    "gemm": [2048, 4096, 8192],
    "bias_add": [4096, 8192],
    "transpose": [4096, 8192, (2560, 32)],
    "repack": [(8191, 8193)],
}
_ERROR_OF_STATUS = {results.DECLINED: Unsupported, results.NEEDS_HOPPER: MachineError}


def run(arguments: Namespace) -> int:
    stage = find_stage(arguments.stage)
    problem = one_problem(arguments, stage.op)
    stage = with_knobs(stage, arguments, problem)
    job = Ladder([problem], [stage], _kind(stage.op), arguments.command_line)
    job.run(arguments.sustained, progress)
    (row,) = job.results.rows
    if row.status != results.OK:
        kind = _ERROR_OF_STATUS.get(row.status, KernelError)
        raise kind(f"{row.kernel} on {problem}: {row.status}: {row.detail}")
    print_tables(job.results)
    return 0


def ladder(arguments: Namespace) -> int:
    stages = stages_named(arguments.stages or ["all"], arguments.op or "gemm")
    op = common_op(stages, arguments.op)
    shapes = [*(arguments.sizes or ()), *(arguments.shapes or ())] or _DEFAULT_SHAPES[op]
    problems = [
        problem_of(op, shape, dtype, epilogue)
        for epilogue in arguments.epilogue or [None]
        for dtype in arguments.dtype or (["fp16"] if op == "gemm" else ["fp16", "fp32"])
        for shape in shapes
    ]
    return run_and_report(Ladder(problems, stages, _kind(op), arguments.command_line), arguments)


def _kind(op: str) -> str:
    return "ladder" if op == "gemm" else op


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
