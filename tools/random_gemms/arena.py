"""One problem's arrays in one block of bytes, judged on the host against float64.

So a problem costs the GPU two copies and its launches, and many processes can share it.
"""

from collections.abc import Mapping

import numpy as np

from harness.emulator.machine.global_memory import elements_in
from harness.emulator.program import Array
from harness.emulator.verdict.product import Inputs
from harness.emulator.verdict.reference import Reference, seeded_inputs
from harness.lab.check.guarded import footprint
from harness.lab.check.kernels import ERASED
from harness.spec import A, B, Problem
from harness.spec.arithmetic import round_up
from harness.spec.aspects.experts import Experts
from harness.spec.matrix import BASE_ALIGNMENT
from harness.spec.operands import Operand, address_list

_GUARD_BYTES = 1 << 15
_TF32_DROPPED, _TF32_TIE = 0x1FFF, 0x1000  # among the bits of an fp32


def inputs_for(problem: Problem, seed: int) -> Inputs:
    """Normal values or whole numbers, by turns.

    fp8 always gets whole numbers, whose sums must be exact: the float64 reference does not allow
    for the tensor cores' short sums. A layer never does, as they would overflow fp16.
    """
    is_layer = isinstance(problem.grouping, Experts)
    inputs = dict(seeded_inputs(problem, seed, problem.b.dtype.is_fp8 or (seed % 2 > is_layer)))
    if is_layer:
        inputs[A] = (inputs[A].astype(np.float32) / 8).astype(inputs[A].dtype)
    if problem.numerics.tf32:  # ways of rounding to the nearest differ on a tie
        for bits in (inputs[A].view(np.uint32), inputs[B].view(np.uint32)):
            bits += bits & _TF32_DROPPED == _TF32_TIE
    return inputs


class Arena:
    """NaN fills the outputs, the workspace, all padding, and a guard round each array."""

    def __init__(self, problem: Problem, inputs: Inputs, workspace_bytes: int) -> None:
        self._problem, self._places, end = problem, {}, _GUARD_BYTES
        for operand, matrix in problem.operands.items():
            size, first = footprint(matrix)
            self._places[operand], end = end + first, end + size + _GUARD_BYTES
        self._workspace = slice(end, end + workspace_bytes)
        size = round_up(self._workspace.stop + _GUARD_BYTES, BASE_ALIGNMENT)
        self.before = np.full(size, ERASED, np.uint8)
        for operand, values in inputs.items():
            self.elements(self.before, operand)[...] = values

    def addresses(self, base: int) -> list[int]:
        places = {operand: base + place for operand, place in self._places.items()}
        return address_list(places, base + self._workspace.start)

    def elements(self, memory: Array, operand: Operand) -> Array:
        return elements_in(memory, self._places[operand], self._problem.operands[operand])

    def fault(self, after: Array, references: Mapping[Operand, Reference]) -> str | None:
        """What is wrong with the bytes that a run left."""
        rest = after.copy()
        for operand, right in references.items():
            got = self.elements(rest, operand)
            with np.errstate(invalid="ignore"):
                wrong = right.wrong(got)
            if wrong.any():
                first = tuple(np.argwhere(wrong)[0].tolist())
                return (
                    f"{wrong.sum():,} of {wrong.size:,} elements are wrong; {operand.name}"
                    f"{list(first)} is {float(got[first]):.6g}, and should be "
                    f"{right.want[first]:.6g} +- {right.allowed[first]:.2g}"
                )
            got.view(f"i{got.itemsize}")[right.stored] = -1  # erased again
        rest[self._workspace] = ERASED
        if np.array_equal(rest, self.before):
            return None
        stray = int(np.argmax(rest != self.before))
        starts = {o.name: x for o, x in self._places.items()} | {"workspace": self._workspace.start}
        name = min(starts, key=lambda name: abs(stray - starts[name]))
        return f"it wrote outside its outputs, {stray - starts[name]:+,} bytes from {name}'s start"
