"""Groups of A's rows, each with a weight of its own: the experts of a mixture."""

from dataclasses import dataclass, replace
from typing import Any, Self

from harness.spec.aspects.aspect import Group, Operands
from harness.spec.aspects.ragged import Ragged
from harness.spec.dtypes import INT32
from harness.spec.epilogue.operation import Given
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, OFFSETS, UP, B, D, Operand


@dataclass(frozen=True)
class RowGroups(Ragged):
    """B is a batch of `count` weights, and a bias may be a batch too."""

    sources: Matrix | None = None  # for each row of D, the row of A that it is computed from
    zeroes_the_rest: bool = True  # or else it leaves the rows after the last group unwritten

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        own = (B, UP, BIAS, Operand.UP_BIAS)
        stacks = {o: matrix.stacked(self.count) for o, matrix in operands.items() if o in own}
        return replace(self, offsets=Matrix.dense(1, self.count, INT32)), stacks

    def drawn(self, operands: Operands, random: Any, for_timing: bool) -> Given:
        return {OFFSETS: self.drawn_ends(operands[D].rows, random, for_timing)}

    def groups(self, m: int, k: int, given: Given) -> list[Group]:
        return [Group(rows, range(k), (i,)) for i, rows in enumerate(self.stretches(m, given))]
