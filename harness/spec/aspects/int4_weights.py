"""Stage 13's 4-bit weights, packed in the order that wgmma's registers want them."""

from dataclasses import dataclass, replace
from typing import Any, Self

from harness.spec.arithmetic import ceil_div
from harness.spec.aspects.aspect import Operands, Quantisation
from harness.spec.dtypes import BF16, FP16, INT4X8
from harness.spec.epilogue.operation import Given, Values
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import SCALE_B, A, B, Operand

GROUP, ZERO = 128, 8
_CODES_A_WORD = 8


@dataclass(frozen=True)
class Int4Weights(Quantisation):
    """A weight is `(code - 8) * scale`. A row of B has 16 words and one scale for each 128 of K."""

    scale_b: Matrix | None = None

    def __str__(self) -> str:
        return "with int4 weights"

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        a, b = operands[A], operands[B]
        if a.dtype not in (FP16, BF16):
            raise InputError(f"int4 weights do not multiply {a.dtype}: use fp16 or bf16")
        groups = ceil_div(b.cols, GROUP)
        words = Matrix.dense(b.rows, groups * GROUP // _CODES_A_WORD, INT4X8)
        return replace(self, scale_b=Matrix.dense(b.rows, groups, a.dtype)), {B: words}

    def drawn(self, operands: Operands, random: Any, for_timing: bool) -> Given:
        words = operands.get(B)
        return {B: random.integers(2**32, size=(words.rows, words.cols))} if words else {}

    def numbers(self, operand: Operand, given: Given, rows: int, depth: int) -> Values:
        if operand != B:
            return super().numbers(operand, given, rows, depth)
        scales = given[SCALE_B].astype(float).repeat(GROUP, axis=1)
        return ((codes_in(given[B]) - ZERO) * scales)[:, :depth]


def codes_in(words: Values) -> Values:
    """In the order of K. In a group, nibble 4e + j of word 4t + w has k = 32w + 8j + 2t + e."""
    rows, count = words.shape
    nibbles = (words[..., None] >> tuple(range(0, 32, 4))) & 15
    by_t_w_e_j = nibbles.reshape(rows, count // 16, 4, 4, 2, 4)
    return by_t_w_e_j.transpose(0, 1, 3, 5, 2, 4).reshape(rows, count * _CODES_A_WORD)
