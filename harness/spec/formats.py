"""What a GEMM's numbers mean, apart from where they lie."""

from dataclasses import dataclass
from enum import StrEnum

from harness.spec.dtypes import DType
from harness.spec.matrix import Matrix


class Granularity(StrEnum):
    """How many of an operand's elements share a scale."""

    NONE = "none"
    TENSOR = "tensor"
    ROW = "row"

    @staticmethod
    def of(scales: Matrix | None) -> "Granularity":
        if scales is None:
            return Granularity.NONE
        return Granularity.ROW if scales.cols > 1 else Granularity.TENSOR


@dataclass(frozen=True)
class Format:
    """How one factor stores its values."""

    element: DType
    scales: Granularity

    @property
    def needs_k_contiguous(self) -> bool:
        """wgmma transposes only 16-bit operands."""
        return self.element.size != 2


@dataclass(frozen=True)
class Numerics:
    """What the caller allows of the sum."""

    fast_accum: bool = False  # fp8 only: leave it in the tensor cores' short accumulator
    tf32: bool = False  # fp32 only: round the inputs to 10 bits of mantissa, for the tensor cores
    batch_invariant: bool = False  # a row's bits depend only on that row and the weights
