"""The arguments of mainloop/dequantising.cuh."""

from harness.kernels.gemm.formats.format import Arguments, Format
from harness.spec import UP, A, B
from harness.spec.aspects.packed_weights import MXFP4, PackedWeights
from harness.spec.epilogue.operation import batch_strides
from harness.spec.operands import Operand


class Packed(Format[PackedWeights]):
    mapped = (A,)
    line_bytes = 256, 66
    is_bound_by_decoding = True

    @property
    def cuda_type(self) -> str:
        return f"gemm::PackedWeights<{self._codes_and_rank}>"

    def arrays(self) -> Arguments:
        return {"b": self._array(UP)}

    def reader_type(self, operand: Operand) -> str:
        return super().reader_type(A) if operand == A else f"gemm::Decoded<{self._codes_and_rank}>"

    def reader(self, operand: Operand, **sources: Operand | None) -> Arguments:
        return super().reader(A, **sources) if operand == A else {"array": self._array(operand)}

    @property
    def _codes_and_rank(self) -> str:
        (format, group, scales, has_zeros), element = self.quantisation.packing, self.problem.dtype
        int4 = f"gemm::Int4<{element},{scales},{group},{int(has_zeros)}>"
        return (
            f"{f'gemm::Mxfp4<{element}>' if format == MXFP4 else int4},{len(self.problem.b.batch)}"
        )

    def _array(self, operand: Operand) -> Arguments:
        """A `PackedArray`."""
        return {
            "blocks": B,
            "steps": self.problem.b.cols // self.quantisation.packing.block_bytes,
            "up_row": self.quantisation.up_row if operand == UP else 0,
            "batch": batch_strides(self.problem.b),
        }
