"""The production kernels, each built and loaded once in a process."""

from collections.abc import Mapping
from functools import cache

from harness.spec.device import DeviceSpec
from harness.spec.kernel import Kernel
from harness.spec.matrix import Matrix
from harness.spec.operands import A, D
from harness.spec.problem import Problem
from harness.spec.program import Memory, Step
from harness.stage import KERNELS, Plan, Stage, checked_steps

_BUILT: dict[tuple[object, ...], Kernel] = {}


def steps_of(
    name: str, problem: Problem, device: DeviceSpec, knobs: Mapping[str, int] | None = None
) -> list[Step]:
    """As `Stage.steps`, but it does not look for edits: a new shape must not cost a file read."""
    if problem.d.size == 0:
        return []
    knobs = knobs or {}
    key = (name, device.architecture, *problem.defines.items(), *knobs.items())
    if key not in _BUILT:
        _BUILT[key] = Stage(KERNELS / name, knobs).build(problem, device)
    return checked_steps(_plan(name), problem, _BUILT[key], device)


def copy_steps(
    source: Memory, matrix: Matrix, target: Memory, copy: Matrix, device: DeviceSpec
) -> list[Step]:
    """Copies `matrix`, which lies in `source`, to `copy`, which lies in `target`."""
    if matrix.is_column_major and copy.is_row_major:
        problem = Problem.memory_bound("transpose", matrix.T, copy)
    elif matrix.is_row_major and copy.is_column_major:
        problem = Problem.memory_bound("transpose", matrix, copy.T)
    else:
        problem = Problem.memory_bound("repack", matrix, copy)
    return [
        step.redirected({A: source, D: target}) for step in steps_of(problem.op, problem, device)
    ]


@cache
def _plan(name: str) -> Plan:
    return Stage(KERNELS / name).load_plan()
