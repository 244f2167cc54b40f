"""Stretches of K, each with an output of its own: the gradient of a mixture's weights."""

from dataclasses import dataclass, replace
from typing import Any, Self

from harness.spec.aspects.aspect import Group, Operands
from harness.spec.aspects.ragged import Ragged
from harness.spec.dtypes import INT32
from harness.spec.epilogue.operation import Given
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, OFFSETS, A, B, D, Operand


@dataclass(frozen=True)
class DepthGroups(Ragged):
    """D is a batch of `count` outputs. An empty group's sums are zero."""

    sources: Matrix | None = None  # for each k, the column of `gathered` that stands there
    gathered: Operand | None = None  # A or B

    def __str__(self) -> str:
        return f"{super().__str__()} along K"

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        """A and B become column-major: each is an array with one row for each k."""
        a, b = (Matrix.dense(x.cols, x.rows, x.dtype).T for x in (operands[A], operands[B]))
        stacks = {o: operands[o].stacked(self.count) for o in (D, BIAS) if o in operands}
        return replace(self, offsets=Matrix.dense(1, self.count, INT32)), {A: a, B: b, **stacks}

    def drawn(self, operands: Operands, random: Any, for_timing: bool) -> Given:
        return {OFFSETS: self.drawn_ends((self.sources or operands[A]).cols, random, for_timing)}

    def groups(self, m: int, k: int, given: Given) -> list[Group]:
        return [Group(range(m), depth, (i,)) for i, depth in enumerate(self.stretches(k, given))]
