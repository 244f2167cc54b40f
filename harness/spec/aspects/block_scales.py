"""fp8 with a scale for every 128 of K, as DeepSeek-V3's checkpoint has it."""

from dataclasses import dataclass, field, replace
from typing import Self

from harness.spec.arithmetic import ceil_div
from harness.spec.aspects.aspect import Operands, Quantisation
from harness.spec.dtypes import BF16, E4M3, FP16, FP32
from harness.spec.epilogue.operation import Given, Values
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import SCALE_A, SCALE_B, A, B, Operand

BLOCK = 128
SCALES_OF = {A: SCALE_A, B: SCALE_B, Operand.DOWN: Operand.SCALE_DOWN}


@dataclass(frozen=True)
class BlockScales(Quantisation):
    """One scale covers 1 x 128 of A, and 128 x 128 or 1 x 128 of B, as their shapes tell.

    The last blocks may be partial. A 16-bit A has no scales: it is quantised on the way, as
    `harness.quantize` does it, and so is an expert layer's gated activation.
    """

    scale_a: Matrix | None = None
    scale_b: Matrix | None = None
    scale_down: Matrix | None = None
    # A gated product's two weights lie in one array, which `scale_b` is for: the second's start.
    up_row: int = field(default=0, kw_only=True)

    def __str__(self) -> str:
        return "with block scales"

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        """The weights become e4m3 if they are not fp8."""
        a = operands[A]
        if not a.dtype.is_fp8 and a.dtype not in (FP16, BF16):
            raise InputError(f"block scales are for fp8, and not {a.dtype}: use e4m3 or e5m2")
        weights = {o: m for o, m in operands.items() if o in (B, Operand.DOWN)}
        scales = {
            SCALES_OF[o].name.lower(): Matrix.dense(
                ceil_div(m.rows, BLOCK), ceil_div(m.cols, BLOCK), FP32
            ).stacked(*(axis.size for axis in m.batch))
            for o, m in weights.items()
        }
        own = replace(self, scale_a=row_scales(a) if a.dtype.is_fp8 else None, **scales)  # type: ignore[arg-type]
        return own, {o: replace(m, dtype=E4M3) for o, m in weights.items() if not m.dtype.is_fp8}

    def numbers(self, operand: Operand, given: Given, rows: int, depth: int) -> Values:
        values = super().numbers(operand, given, rows, depth)
        if (scales := given.get(SCALES_OF[operand])) is None:
            return values
        scales = scales.repeat(1 if scales.shape[-2] == rows else BLOCK, axis=-2)
        return values * scales.repeat(BLOCK, axis=-1)[..., :rows, :depth]


def rows_sharing(scales: Matrix, rows: int) -> int:
    """How many of an operand's rows have one scale."""
    return 1 if scales.rows == rows else BLOCK


def row_scales(operand: Matrix) -> Matrix:
    """For blocks of 1 x 128, laid out as the kernels read them fastest: a step takes one column."""
    blocks = Matrix(operand.rows, ceil_div(operand.cols, BLOCK), FP32, 1, batch=operand.batch)
    return blocks.column_major_copy()
