"""The arguments of mainloop/block_scaled.cuh."""

import math

from harness.kernels.gemm.formats.format import Arguments, Format
from harness.spec import SCALE_A, SCALE_B, UP, A, BlockScales, Unsupported
from harness.spec.aspects.block_scales import BLOCK, rows_sharing
from harness.spec.epilogue.operation import batch_strides
from harness.spec.operands import Operand

_MOST_SCALE_BYTES = 2**33


class BlockScaled(Format[BlockScales]):
    @property
    def sharing(self) -> int:
        """From any multiple of this, so many rows of each weight have one scale."""
        shared = math.gcd(self._rows_sharing_in_b, self.quantisation.up_row)
        return shared if shared >= 8 else 1

    @property
    def cuda_type(self) -> str:
        of_a, of_b = (len(self.problem.operands[scales].batch) for scales in (SCALE_A, SCALE_B))
        return f"gemm::BlockScales<{of_a},{of_b},{self.sharing}>"

    def arrays(self) -> Arguments:
        return {"scales": {"a": self._scales(A), "b": self._scales(UP)}}

    def reader_type(self, operand: Operand) -> str:
        values, scales = (self.problem.operands[x] for x in (operand, _scales_of(operand)))
        return f"gemm::Scaled<{values.dtype},{len(values.batch)},{len(scales.batch)}>"

    def reader(self, operand: Operand, **sources: Operand | None) -> Arguments:
        return {"values": super().reader(operand, **sources), "scales": self._scales(operand)}

    @property
    def _rows_sharing_in_b(self) -> int:
        rows = self.quantisation.up_row + self.problem.b.rows
        return rows_sharing(self.problem.operands[SCALE_B], rows) if rows > 1 else BLOCK

    def _scales(self, operand: Operand) -> Arguments:
        """A `ScaleMatrix`."""
        matrix = self.problem.operands[_scales_of(operand)]
        low, high = matrix.along().extent
        if low < 0 or high >= _MOST_SCALE_BYTES:
            raise Unsupported(
                "block scales must not run backwards or span 8 GiB: make them contiguous"
            )
        return {
            "data": _scales_of(operand),
            "row_stride": matrix.row_stride,
            "block_stride": matrix.col_stride,
            "rows_log2": 0 if operand == A else self._rows_sharing_in_b.bit_length() - 1,
            "up_row": self.quantisation.up_row if operand == UP else 0,
            "batch": batch_strides(matrix),
        }


def _scales_of(operand: Operand) -> Operand:
    return SCALE_A if operand == A else SCALE_B
