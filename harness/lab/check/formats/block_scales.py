"""fp8 with block scales. A value times its scale needs fp32."""

from dataclasses import replace
from itertools import zip_longest

from harness.lab.check.bound import Inputs
from harness.lab.check.formats.format import WEIGHTS, Arrays, Format, mean_square_of_scales
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Blocks, LabKernels
from harness.lab.check.view import View
from harness.spec import A, ceil_div
from harness.spec.aspects.block_scales import BLOCK, SCALES_OF, row_scales, rows_sharing
from harness.spec.dtypes import E4M3, FP32, DType
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand

_SCALED_BY = {scales: operand for operand, scales in SCALES_OF.items()}


class BlockScaled(Format):
    hidden_roundoff = E4M3.roundoff

    @property
    def dtype(self) -> DType:
        return FP32

    def expanded(self) -> dict[Operand, Matrix]:
        operands = self.problem.operands
        return {
            operand: _for_each_pair(operands[operand], operands.get(scales, operands[operand]))
            for operand, scales in SCALES_OF.items()
            if operand in operands
        }

    def draw(self, kernels: LabKernels, view: View, inputs: Inputs, operand: Operand) -> None:
        """The scales shrink in place of the values, which fp8's narrow range would spoil."""
        times = self.shrinking(_SCALED_BY[operand]) if operand in _SCALED_BY else 1
        kernels.fill(view, inputs, operand, times=times)

    def mean_square(self, inputs: Inputs, operand: Operand) -> float:
        blocks = ceil_div(self.shape_of(operand)[1], BLOCK)
        has_scales = operand in WEIGHTS or self.problem.dtype.is_fp8
        of_scales = mean_square_of_scales(inputs.integers, blocks) if has_scales else 1
        return super().mean_square(inputs, operand) * of_scales

    def _expand(self, kernels: LabKernels, arrays: Arrays, operand: Operand, copy: Guarded) -> None:
        values, scales = arrays[operand], arrays.get(SCALES_OF[operand])
        if scales is None:
            values, scales = quantised(kernels, arrays[A], row_scales(copy.matrix))
        sharing = rows_sharing(scales.matrix, values.matrix.rows)
        kernels.launch("dequantise", Blocks(copy.view, values.view, scales.view, sharing))
        kernels.stream.synchronize()  # before a quantised A is freed


def quantised(kernels: LabKernels, x: Guarded, like: Matrix) -> tuple[Guarded, Guarded]:
    """Its values, and scales that are laid out `like` that."""
    values = Guarded(replace(x.matrix, dtype=E4M3).row_major_copy(), kernels.stream)
    scales, sharing = Guarded(like, kernels.stream), rows_sharing(like, x.matrix.rows)
    kernels.launch("quantise", Blocks(x.view, values.view, scales.view, sharing))
    return values, scales


def _for_each_pair(values: Matrix, scales: Matrix) -> Matrix:
    """A matrix for each place in the batch at which either of the two differs."""
    pairs = zip_longest(values.batch, scales.batch, fillvalue=Axis(0, 0))
    batch = (Axis(max(x.size, y.size), x.stride or y.stride) for x, y in pairs)
    return replace(values, dtype=FP32).along(*batch).row_major_copy()
