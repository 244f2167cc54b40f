"""A product whose scales change along K."""

from harness.emulator.verdict.product import product_of
from harness.lab.check.bound import Inputs
from harness.lab.check.kernels import Compare
from harness.lab.check.references.reference import Reference
from harness.spec import D, Problem
from harness.spec.dtypes import FP32
from harness.spec.epilogue.operation import Given
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix

_MOST_BYTES = 512 << 20  # decoding 4-bit codes to float64 takes 32 times as many


class HostReference(Reference):
    """NumPy's, in float64."""

    @staticmethod
    def bytes_needed(problem: Problem) -> int:
        if sum(m.extent[1] - m.extent[0] for m in problem.operands.values()) > _MOST_BYTES:
            raise InputError(
                f"a product {problem.quantisation} is checked on the CPU, so its arrays may take "
                f"{_MOST_BYTES >> 20} MiB at most: use a smaller size"
            )
        return Reference.bytes_needed(problem)

    def _allocate(self) -> None:
        self._sums = self._array(Matrix.aligned(self._problem.m, self._problem.n, FP32))

    def compute(self, inputs: Inputs, integers: Given) -> Compare:
        values = {o: array.download() for o, array in self._arrays.items() if o != D}
        product = product_of(self._problem, values)
        self._sums.upload(product.sums)
        return self._after_epilogue(self._sums.view, inputs, product.typical_term)
