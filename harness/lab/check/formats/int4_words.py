"""Stage 13's 4-bit weights. Their products with the scales are not rounded, and so need fp32."""

from harness.lab.check.bound import Inputs
from harness.lab.check.formats.format import Arrays, Format, mean_square_of_scales
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Blocks, LabKernels, Words
from harness.lab.check.view import View
from harness.spec import SCALE_B, B
from harness.spec.dtypes import FP32, DType
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

MEAN_SQUARE_OF_CODES = sum((code - 8) ** 2 for code in range(16)) / 16


class Int4Words(Format):
    @property
    def dtype(self) -> DType:
        return FP32

    def expanded(self) -> dict[Operand, Matrix]:
        return {B: Matrix.aligned(*self.shape_of(B), FP32)}

    def draw(self, kernels: LabKernels, view: View, inputs: Inputs, operand: Operand) -> None:
        if operand == B:
            kernels.fill_words(view, inputs, operand)
        else:
            super().draw(kernels, view, inputs, operand)

    def mean_square(self, inputs: Inputs, operand: Operand) -> float:
        if operand != B:
            return super().mean_square(inputs, operand)
        groups = self.problem.operands[SCALE_B].cols
        return MEAN_SQUARE_OF_CODES * mean_square_of_scales(inputs.integers, groups)

    def _expand(self, kernels: LabKernels, arrays: Arrays, operand: Operand, copy: Guarded) -> None:
        kernels.launch("unpack_words", Words(arrays[B].view, copy.view))
        kernels.launch("dequantise", Blocks(copy.view, copy.view, arrays[SCALE_B].view, 1))
