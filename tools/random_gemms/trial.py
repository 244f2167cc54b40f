"""Plans one problem of a variant, runs it on the GPU, and judges it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from harness.emulator.program import Array
from harness.emulator.verdict.product import outputs_of
from harness.emulator.verdict.reference import references
from harness.gpu.device import Device, current_device
from harness.gpu.launcher import Launcher
from harness.gpu.memory import Buffer
from harness.gpu.stream import Stream
from harness.lab.check.bound import Inputs
from harness.lab.check.checker import Checker
from harness.lab.check.kernels import lab_kernels
from harness.ops.custom.steps import custom_steps
from harness.spec import D, DeviceSpec, Problem
from harness.spec.arithmetic import round_up
from harness.spec.operands import Operand
from harness.spec.program import Step, workspace_layout
from tools.random_gemms.arena import Arena, inputs_for
from tools.random_gemms.variants import Variant

ON_HOST, ON_GPU = "float64 on the host", "the lab's checker"
_FEWEST_BYTES = 1 << 18  # between the sizes of two buffers


class Outcome(NamedTuple):
    fault: str | None
    judge: str
    steps: Sequence[Step]


class Gpu:
    """All that a trial asks of it."""

    def __init__(self) -> None:
        self._device: Device = current_device()
        self.spec: DeviceSpec = self._device.spec
        self._stream, self._buffer = Stream(), cache(Buffer)

    def start(self, steps: Sequence[Step], problem: Problem, arena: Arena) -> Callable[[], Array]:
        """The result waits for the launches, and gives the arena's bytes."""
        size = arena.before.size
        buffer = self._buffer(round_up(size, max(_FEWEST_BYTES, 1 << size.bit_length() - 2)))
        buffer.write(arena.before.tobytes(), self._stream)
        Launcher(steps, self._device)(arena.addresses(buffer.address), self._stream.handle)
        return lambda: np.frombuffer(buffer.read(self._stream), np.uint8, size)

    def check(self, steps: Sequence[Step], problem: Problem, seed: int) -> str | None:
        """On normal inputs, or for one seed in four on whole numbers."""
        checker = Checker(problem, lab_kernels(self._device))
        checker.load(Inputs(seed, integers=seed % 4 == 3))
        return checker.check(Launcher(steps, self._device)).fault


def trial(variant: Variant, index: int, gpu: Gpu) -> Outcome:
    problem, device = variant.problem(index), variant.planned_for(gpu.spec)
    steps = custom_steps(problem, variant.config, device)
    seed = hash((variant.seed, variant.number, index)) % 2**48
    if variant.prefers_the_checker and _suits_the_checker(problem):
        return Outcome(gpu.check(steps, problem, seed), ON_GPU, steps)
    inputs = inputs_for(problem, seed)
    arena = Arena(problem, inputs, workspace_layout(steps)[1])
    finish = gpu.start(steps, problem, arena)
    with np.errstate(over="ignore"):  # of fp16, which is then rightly infinite
        right = references(problem, inputs)  # while the GPU works
    fault = arena.fault(after := finish(), right)
    if fault or not problem.numerics.batch_invariant:
        return Outcome(fault, ON_HOST, steps)
    fewer = problem.with_rows(1 + seed // 2 % problem.m)
    again = custom_steps(fewer, variant.other_config, device)
    other = Arena(problem, inputs, workspace_layout(again)[1])
    alone = other.elements(gpu.start(again, fewer, other)(), D)[: fewer.m]
    if alone.tobytes() != arena.elements(after, D)[: fewer.m].tobytes():
        fault = f"its first {fewer.m} rows have other bits alone, on {variant.other_config}"
    return Outcome(fault, ON_HOST, [*steps, *again])


def _suits_the_checker(problem: Problem) -> bool:
    """It judges one output, knows no gradient or second bias, and compares no two runs."""
    is_fused = outputs_of(problem) != [D] or Operand.SUMS in problem.operands
    return not is_fused and not problem.numerics.batch_invariant
