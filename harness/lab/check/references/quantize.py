"""`harness.quantize`, whose values and scales are both checked to the bit."""

from harness.lab.check.bound import Inputs, bound_for
from harness.lab.check.formats.block_scales import quantised
from harness.lab.check.kernels import Compare
from harness.lab.check.references.reference import Reference
from harness.spec import A, D
from harness.spec.epilogue.operation import Given
from harness.spec.operands import Operand


class QuantizeReference(Reference):
    def _allocate(self) -> None:
        """`compute` does."""

    def compute(self, inputs: Inputs, integers: Given) -> Compare:
        got = self._arrays[Operand.SCALE_D]
        self._values, self._scales = quantised(self._kernels, self._arrays[A], got.matrix)
        return self._after_epilogue(self._values.view, inputs)

    def comparisons(self, inputs: Inputs, integers: Given) -> dict[Operand, Compare]:
        of_values, got = self.compute(inputs, integers), self._arrays[Operand.SCALE_D]
        bound = bound_for(self._problem.replace(d=got.matrix), inputs)
        return {Operand.SCALE_D: Compare(got.view, self._scales.view, bound=bound), D: of_values}
