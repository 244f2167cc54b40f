"""Many products of one shape."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

from harness.spec.aspects.aspect import Group, Grouping, Operands
from harness.spec.epilogue.operation import Given
from harness.spec.operands import UP, A, B, C, D


@dataclass(frozen=True)
class Batch(Grouping):
    """D has an axis for each of `sizes`. Every other operand has the same axes, or none."""

    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return f"in a batch of {'x'.join(map(str, self.sizes))}"

    @property
    def products(self) -> int:
        return math.prod(self.sizes)

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        own = (A, B, C, D, UP)
        return self, {o: matrix.stacked(*self.sizes) for o, matrix in operands.items() if o in own}

    def groups(self, m: int, k: int, given: Given) -> list[Group]:
        return [Group(range(m), range(k), index) for index in product(*map(range, self.sizes))]
