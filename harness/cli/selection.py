"""From arguments to stages and problems, checked before the machine is."""

from argparse import Namespace
from collections.abc import Sequence

from harness.lab.entrant import require_room, time_limit
from harness.spec.device import H100
from harness.spec.errors import InputError
from harness.spec.problem import Problem
from harness.stage import Stage, all_stages, find_stage

_LARGEST_GPU_BYTES = 512 << 30


def stages_named(names: Sequence[str], op: str = "gemm") -> list[Stage]:
    groups = [all_stages(op) if name == "all" else [find_stage(name, op)] for name in names]
    stages: dict[str, Stage] = {}
    for stage in (stage for group in groups for stage in group):
        if stages.setdefault(stage.name, stage) != stage:
            raise InputError(f"two stages are called {stage.name}: rename {stage.folder}")
    return list(stages.values())


def with_knobs(stage: Stage, arguments: Namespace, problem: Problem) -> Stage:
    stage = stage.with_knobs(dict(arguments.knobs))
    if stage.knobs:
        stage.build(problem, H100)  # only the compiled kernel knows which knobs exist
    return stage


def common_op(stages: Sequence[Stage], wanted: str | None = None) -> str:
    op = wanted or stages[0].op
    for stage in stages:
        if stage.op != op:
            raise InputError(f"{stage.name} is a {stage.op} stage, and cannot run beside {op} ones")
    return op


def problem_of(op: str, shape: int | Sequence[int], dtype: str, epilogue: str | None) -> Problem:
    """A size alone means a square."""
    form = "MxNxK" if op == "gemm" else "MxN"
    extents = (shape,) * (form.count("x") + 1) if isinstance(shape, int) else shape
    if len(extents) != form.count("x") + 1:
        raise InputError(f"{'x'.join(map(str, extents))} is not a shape of {op}: write {form}")
    if op == "gemm" and dtype == "fp32":
        raise InputError("the GEMM stages do not take fp32: use --dtype fp16 or bf16")
    if op in ("transpose", "repack") and epilogue not in (None, "none"):
        raise InputError(f"{op} has no epilogue: leave out --epilogue")
    problem = Problem.dense(op, extents, dtype, epilogue)
    require_room(problem, _LARGEST_GPU_BYTES, "any GPU")
    time_limit(problem)
    return problem


def one_problem(arguments: Namespace, op: str) -> Problem:
    shape = arguments.shape or arguments.size or 4096
    return problem_of(op, shape, arguments.dtype, arguments.epilogue)
