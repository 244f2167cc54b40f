"""`run`, `ladder` and `ablate`."""

from argparse import Namespace
from typing import Any

from harness.cli import emulated
from harness.cli.output import OutputFolder, progress
from harness.cli.selection import (
    common_op,
    one_stage,
    problem_of,
    refuse_timing_flags,
    stage_problem,
    stages_named,
)
from harness.lab.ablation.experiments import cases_of
from harness.lab.ablation.run import Ablation
from harness.lab.series import Ladder, Series
from harness.lab.studies import quantize_series, study_of
from harness.lab.timing.provider import Provider
from harness.lab.tuning.matmul_provider import MatmulProvider
from harness.report.render import print_tables, write_reports
from harness.spec import Problem, Unsupported
from harness.spec.errors import InputError, KernelError, MachineError
from harness.stage import Stage, find_stage
from harness.storage import results
from harness.storage.regime import Regime

_DEFAULT_SHAPES: dict[str, list[int | tuple[int, int]]] = {
    "gemm": [2048, 4096, 8192],
    "bias_add": [4096, 8192],
    "transpose": [4096, 8192, (2560, 32)],
    "repack": [(8191, 8193)],
    "quantize": [(4096, 7168), 8192],
}
_ERROR_OF_STATUS = {results.DECLINED: Unsupported, results.NEEDS_HOPPER: MachineError}


def run(arguments: Namespace) -> int:
    if arguments.emulate:
        return emulated.run(arguments)
    stage, problem = one_stage(arguments)
    job = Ladder(
        [problem],
        [stage],
        _kind(stage.op),
        arguments.command_line,
        arguments.regime or Regime.BURST,
    )
    job.run(progress, keep=lambda _: None)
    (row,) = job.results.rows
    if row.status != results.OK:
        kind = _ERROR_OF_STATUS.get(row.status, KernelError)
        raise kind(f"{row.kernel} on {problem}: {row.status}: {row.detail}")
    print_tables(job.results)
    return 0


def ladder(arguments: Namespace) -> int:
    if arguments.emulate:
        refuse_timing_flags(arguments)
        return emulated.ladder(_ladder_job(arguments), arguments)
    status = run_and_report(job := _ladder_job(arguments), arguments)
    if any(row.status == results.NEEDS_HOPPER for row in job.results.rows):
        progress("to run the stages that need Hopper on the CPU, add --emulate")
    return status


def _quantize_job(arguments: Namespace) -> Series:
    if arguments.stages or arguments.epilogue or arguments.emulate:
        raise InputError("quantize is only timed: leave out --stages, --epilogue and --emulate")
    shapes = [*(arguments.sizes or ()), *(arguments.shapes or ())] or _DEFAULT_SHAPES["quantize"]
    dtypes = arguments.dtype or ["bf16", "fp32"]
    inputs = [problem_of("quantize", shape, dtype, None).a for dtype in dtypes for shape in shapes]
    return quantize_series(inputs, arguments.command_line, arguments.regime or Regime.BURST)


def _ladder_job(arguments: Namespace) -> Series:
    if arguments.op == "quantize":
        return _quantize_job(arguments)
    names = arguments.stages or ["all"]
    named = [name for name in names if name not in ("all", "matmul")]
    staircase = arguments.op or (find_stage(named[0]).op if named else "gemm")  # what `all` means
    stages = stages_named([name for name in names if name != "matmul"], staircase)
    op = common_op(stages, arguments.op or ("gemm" if "matmul" in names else None))
    shapes = [*(arguments.sizes or ()), *(arguments.shapes or ())]
    if len(names) == len(stages) == 1 and stages[0].study:
        problems = _own_problems(stages[0], shapes, arguments)
        return study_of(
            stages[0], problems, arguments.command_line, arguments.regime or Regime.BURST
        )
    if stages and stages[0].aspects:
        problems = _own_problems(stages[0], shapes, arguments)
    else:
        problems = [
            problem_of(op, shape, dtype, epilogue)
            for epilogue in arguments.epilogue or [None]
            for dtype in arguments.dtype or (["fp16"] if op == "gemm" else ["fp16", "fp32"])
            for shape in shapes or _DEFAULT_SHAPES[op]
        ]
    providers: list[Provider] = [*stages]
    if op == "gemm" and {"all", "matmul"} & set(names):
        providers.append(MatmulProvider())
        if namesakes := [stage.folder for stage in stages if stage.name == providers[-1].name]:
            raise InputError(f"two stages are called matmul: rename {namesakes[0]}")
    return Ladder(
        problems, providers, _kind(op), arguments.command_line, arguments.regime or Regime.BURST
    )


def _own_problems(stage: Stage, shapes: list[Any], arguments: Namespace) -> list[Problem]:
    if stage.problems and not (shapes or arguments.dtype or arguments.epilogue):
        return stage.problems
    return [
        stage_problem(stage, shape, dtype, epilogue)
        for epilogue in arguments.epilogue or [None]
        for dtype in arguments.dtype or [None]
        for shape in shapes or [(own.m, own.n, own.k) for own in stage.problems] or [None]
    ]


def _kind(op: str) -> str:
    return "ladder" if op == "gemm" else op


def ablate(arguments: Namespace) -> int:
    job = Ablation(cases_of(arguments.experiments), arguments.command_line)
    return run_and_report(job, arguments)


def run_and_report(job: Series, arguments: Namespace) -> int:
    """Keeps each row as it comes."""
    name = f"{job.results.kind}.json"
    folder = OutputFolder(arguments, [name])
    try:
        job.run(progress, keep=lambda now: now.save(folder.claim() / name))
    finally:
        if job.results.rows:
            print_tables(job.results)
            write_reports(job.results, folder.path)
            progress(f"wrote {folder.path / name}, with its tables and plots")
    return int(any(row.status in results.FAILURES for row in job.results.rows))
