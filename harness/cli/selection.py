"""From arguments to stages and problems, checked before the machine is."""

from argparse import Namespace
from collections.abc import Sequence

from harness.lab.entrant import require_room, time_limit
from harness.spec.device import H100
from harness.spec.errors import InputError
from harness.spec.problem import Problem
from harness.stage import Stage, all_stages, find_stage

_LARGEST_GPU_BYTES = 512 << 30


def stages_named(names: Sequence[str]) -> list[Stage]:
    groups = [all_stages() if name == "all" else [find_stage(name)] for name in names]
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


def problem_of(shape: Sequence[int], dtype: str) -> Problem:
    problem = Problem.gemm(shape[0], shape[1], shape[2], dtype)
    require_room(problem, _LARGEST_GPU_BYTES, "any GPU")
    time_limit(problem)
    return problem


def one_problem(arguments: Namespace) -> Problem:
    return problem_of(arguments.shape or (arguments.size or 4096,) * 3, arguments.dtype)
