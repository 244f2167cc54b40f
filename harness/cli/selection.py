"""From arguments to stages and problems, checked before the machine is."""

from argparse import Namespace
from collections.abc import Sequence

from harness.lab.emulated.trial import small_problem_for
from harness.lab.timing.provider import Provider, require_room, time_limit
from harness.lab.tuning.matmul_provider import MatmulProvider
from harness.spec.device import H100
from harness.spec.dtypes import dtype_named
from harness.spec.errors import InputError
from harness.spec.problem import GATED_EPILOGUES, Problem
from harness.stage import Stage, all_stages, find_stage

_LARGEST_GPU_BYTES = 512 << 30


def stages_named(names: Sequence[str], op: str = "gemm") -> list[Stage]:
    groups = [all_stages(op) if name == "all" else [find_stage(name, op)] for name in names]
    stages: dict[str, Stage] = {}
    for stage in (stage for group in groups for stage in group):
        if stages.setdefault(stage.name, stage) != stage:
            raise InputError(f"two stages are called {stage.name}: rename {stage.folder}")
    return list(stages.values())


def stages_or_matmul(names: Sequence[str], arguments: Namespace) -> tuple[list[Provider], Problem]:
    """With the one problem that they are all to run."""
    if list(names) == ["matmul"]:
        if arguments.knobs:
            raise InputError(
                "matmul chooses its own knobs: name harness/kernels/persistent instead"
            )
        return [MatmulProvider()], matmul_problem(arguments)
    stages = stages_named(names)
    common_op(stages)
    problem = _one_problem(arguments, stages[0])
    return [_with_knobs(stage, arguments, problem) for stage in stages], problem


def one_stage(arguments: Namespace) -> tuple[Stage, Problem]:
    stage = find_stage(arguments.stage)
    problem = _one_problem(arguments, stage)
    return _with_knobs(stage, arguments, problem), problem


def one_emulated_stage(arguments: Namespace) -> tuple[Stage, Problem]:
    """Where no size is given, the problem is the stage's small one."""
    refuse_timing_flags(arguments)
    stage, problem = one_stage(arguments)
    is_sized = arguments.shape or arguments.size
    return stage, problem if is_sized else small_problem_for(stage, problem)


def refuse_timing_flags(arguments: Namespace) -> None:
    if regime := getattr(arguments, "regime", None):
        flag = f"--{regime.value}"
        raise InputError(f"{flag} is a way to time, and --emulate times nothing: leave one out")


def _with_knobs(stage: Stage, arguments: Namespace, problem: Problem) -> Stage:
    stage = stage.with_knobs(dict(arguments.knobs))
    if stage.knobs:
        stage.build(problem, H100)  # only the compiled kernel knows which knobs exist
    return stage


def common_op(stages: Sequence[Stage], wanted: str | None = None) -> str:
    op = wanted or stages[0].op
    for stage in stages:
        if stage.op != op:
            raise InputError(f"{stage.name} is a {stage.op} stage, and cannot run beside {op} ones")
        if not stage.takes_kind(stages[0].aspects):
            raise InputError(
                f"{stages[0].name} and {stage.name} take different kinds of product: run each by "
                "itself"
            )
    return op


def problem_of(op: str, shape: int | Sequence[int], dtype: str, epilogue: str | None) -> Problem:
    if op == "gemm" and dtype == "fp32":
        raise InputError("the GEMM stages do not take fp32: use --dtype fp16 or bf16")
    if op in ("transpose", "repack") and epilogue not in (None, "none"):
        raise InputError(f"{op} has no epilogue: leave out --epilogue")
    if op == "bias_add" and (dtype_named(dtype).is_fp8 or epilogue in GATED_EPILOGUES):
        raise InputError("bias_add takes fp16, bf16 or fp32, and no gated epilogue")
    if op == "quantize" and dtype_named(dtype).is_fp8:
        raise InputError("quantize takes fp16, bf16 or fp32")
    return require_possible(Problem.dense(op, _extents(op, shape), dtype, epilogue))


def stage_problem(
    stage: Stage, shape: int | Sequence[int] | None, dtype: str | None, epilogue: str | None
) -> Problem:
    """What the arguments leave open comes from the stage's own problem, if it has one."""
    if own := next(iter(stage.problems), None):
        shape, dtype = shape or (own.m, own.n, own.k), dtype or own.dtype.name
        problem = problem_of(stage.op, shape, dtype, epilogue or own.epilogue)
        if own.aspects and own.dtype.is_fp8 and not problem.dtype.is_fp8:
            raise InputError(f"{stage.name} does not quantise {dtype} itself: use e4m3 or e5m2")
        return require_possible(problem.with_aspects(*own.aspects).in_order_of(own))
    return problem_of(stage.op, shape or 4096, dtype or "fp16", epilogue)


def _one_problem(arguments: Namespace, stage: Stage) -> Problem:
    shape = arguments.shape or arguments.size
    problem = stage_problem(stage, shape, arguments.dtype, arguments.epilogue)
    return _in_mode(problem, arguments)


def matmul_problem(arguments: Namespace, will_run: bool = True) -> Problem:
    extents = _extents("gemm", arguments.shape or arguments.size or 4096)
    problem = Problem.dense("gemm", extents, arguments.dtype or "fp16", arguments.epilogue)
    return _in_mode(require_possible(problem) if will_run else problem, arguments)


def require_possible(problem: Problem) -> Problem:
    if problem.op == "gemm" and 0 in (problem.m, problem.n, problem.k):
        raise InputError(f"{problem} has nothing to multiply: leave it out")
    require_room(problem, _LARGEST_GPU_BYTES, "any GPU")
    time_limit(problem)
    return problem


def _in_mode(problem: Problem, arguments: Namespace) -> Problem:
    if arguments.fast_accum and not problem.dtype.is_fp8:
        raise InputError("--fast-accum is for fp8: add --dtype e4m3")
    return problem.replace(fast_accum=arguments.fast_accum)


def _extents(op: str, shape: int | Sequence[int]) -> Sequence[int]:
    """A size alone means a square."""
    form = "MxNxK" if op == "gemm" else "MxN"
    extents = (shape,) * (form.count("x") + 1) if isinstance(shape, int) else shape
    if len(extents) != form.count("x") + 1:
        raise InputError(f"{'x'.join(map(str, extents))} is not a shape of {op}: write {form}")
    return extents
