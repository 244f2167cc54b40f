"""fp8 with a scale for every 128 of K, as DeepSeek-V3's checkpoint has it."""

from dataclasses import dataclass, replace
from typing import Self

from harness.spec.arithmetic import ceil_div
from harness.spec.aspects.aspect import Operands, Quantisation
from harness.spec.dtypes import FP32
from harness.spec.epilogue.operation import Given, Values
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import SCALE_A, SCALE_B, A, B

BLOCK = 128


@dataclass(frozen=True)
class BlockScales(Quantisation):
    """One scale covers 1 x 128 of A, or 128 x 128 of B. The last blocks may be partial."""

    scale_a: Matrix | None = None
    scale_b: Matrix | None = None

    def __str__(self) -> str:
        return "with block scales"

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        a, b = operands[A], operands[B]
        if not a.dtype.is_fp8:
            raise InputError(f"block scales are for fp8, and not {a.dtype}: use e4m3 or e5m2")
        blocks = ceil_div(a.cols, BLOCK)
        scale_a = Matrix.aligned(blocks, a.rows, FP32).T  # a step reads one column of them
        scale_b = Matrix.dense(ceil_div(b.rows, BLOCK), blocks, FP32)
        return replace(self, scale_a=scale_a, scale_b=scale_b), {}

    def dequantised(self, given: Given) -> tuple[Values, Values]:
        a, b = super().dequantised(given)
        n, k = b.shape
        of_a, of_b = given[SCALE_A], given[SCALE_B].repeat(BLOCK, axis=0)[:n]
        return a * of_a.repeat(BLOCK, axis=1)[:, :k], b * of_b.repeat(BLOCK, axis=1)[:, :k]
