"""What a format answers for. As it stands, it is that of operands with no scales along K."""

from typing import Generic, TypeVar

from harness.spec import UP, A, B, Problem
from harness.spec.aspects.aspect import Quantisation
from harness.spec.epilogue.operation import batch_strides
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

Own = TypeVar("Own", bound=Quantisation)
Arguments = dict[str, object]


class Format(Generic[Own]):
    mapped: tuple[Operand, ...] = (A, B, UP)  # those that go through tensor maps
    line_bytes = 128, 128  # of one row in one step: of A, and of B
    is_bound_by_decoding = False  # with few rows of A, and so leaves DRAM some time

    def __init__(self, problem: Problem, quantisation: Own) -> None:
        self.problem, self.quantisation = problem, quantisation

    @property
    def cuda_type(self) -> str:
        """It has the `Mainloop`."""
        return "gemm::Unquantised<FAST_ACCUM>"

    def arrays(self) -> Arguments:
        """What it adds to the mainloop's `Arrays`, or puts in place of their own."""
        return {}

    def reader_type(self, operand: Operand) -> str:
        """In readers.cuh, of A or B."""
        return strided_type(self.problem.operands[operand])

    def reader(self, operand: Operand, **sources: Operand | None) -> Arguments:
        return strided_reader(operand, self.problem.operands[operand], **sources)


def strided_type(matrix: Matrix) -> str:
    return f"gemm::Strided<{matrix.dtype},{len(matrix.batch)}>"


def strided_reader(operand: Operand, matrix: Matrix, **sources: Operand | None) -> Arguments:
    """`sources` are its `row_sources` and its `k_sources`."""
    strides = {"row_stride": matrix.row_stride, "k_stride": matrix.col_stride}
    ungathered = {"row_sources": None, "k_sources": None}
    return {"data": operand, **strides, "batch": batch_strides(matrix), **ungathered, **sources}
