"""The production kernels, each built and loaded once in a process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from threading import Lock

from harness.compiler.build import build_kernel
from harness.compiler.sources import Sources
from harness.spec.device import DeviceSpec
from harness.spec.kernel import Kernel
from harness.spec.launch import Launch
from harness.spec.matrix import Matrix
from harness.spec.operands import A, D
from harness.spec.problem import Problem
from harness.spec.program import Memory, Step
from harness.stage import KERNELS, Defines, Plan, Stage, checked_steps

_READING = Lock()  # or every thread of a prebuild would read the same folder at once
_BUILT: dict[tuple[object, ...], Kernel] = {}
_LOCKS: dict[tuple[object, ...], Lock] = {}
_PLAN_ONLY_KNOBS = ("LEAD_US",)  # they do not change the machine code, so need no compile


def steps_of(
    name: str, problem: Problem, device: DeviceSpec, knobs: Mapping[str, int] | None = None
) -> list[Step]:
    """As `Stage.steps`, but it does not look for edits: a new shape must not cost a file read."""
    if problem.d.size == 0:
        return []
    knobs = dict(knobs or {})
    of_the_plan = {knob: knobs.pop(knob) for knob in _PLAN_ONLY_KNOBS if knob in knobs}
    with _READING:
        folder = _folder(name)
    defines = folder.defines(problem)
    key = (name, device.architecture, *defines.items(), *knobs.items())
    with _LOCKS.setdefault(key, Lock()):  # threads that want the same kernel compile it once
        if key not in _BUILT:
            _BUILT[key] = build_kernel(folder.sources, device.architecture, defines, knobs, name)

    def plan(problem: Problem, kernel: Kernel, device: DeviceSpec) -> list[Launch]:
        return folder.plan(problem, replace(kernel, knobs=kernel.knobs | of_the_plan), device)

    return checked_steps(plan, problem, _BUILT[key], device)


def copy_steps(
    source: Memory, matrix: Matrix, target: Memory, copy: Matrix, device: DeviceSpec
) -> list[Step]:
    """Copies `matrix`, which lies in `source`, to `copy`, which lies in `target`."""
    if matrix.batch:
        problem = Problem.memory_bound("repack", matrix, copy)
    elif matrix.is_column_major and copy.is_row_major:
        problem = Problem.memory_bound("transpose", matrix.T, copy)
    elif matrix.is_row_major and copy.is_column_major:
        problem = Problem.memory_bound("transpose", matrix, copy.T)
    else:
        problem = Problem.memory_bound("repack", matrix, copy)
    return [
        step.redirected({A: source, D: target}) for step in steps_of(problem.op, problem, device)
    ]


@dataclass(frozen=True)
class _Folder:
    sources: Sources
    defines: Defines
    plan: Plan


@cache
def _folder(name: str) -> _Folder:
    stage = Stage(KERNELS / name)
    return _Folder(Sources(stage.folder / "kernel.cu"), stage.load_defines(), stage.load_plan())
