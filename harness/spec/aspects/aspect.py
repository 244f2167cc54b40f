"""What every grouping, and every quantised format, answers for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from harness.spec.epilogue.operation import Given, Values, operands_in
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

Operands = Mapping[Operand, Matrix]


@dataclass(frozen=True)
class Aspect:
    """A field that holds a matrix is the operand of that name. Its text completes "a product"."""

    @property
    def operands(self) -> dict[Operand, Matrix]:
        return operands_in(self)

    def fitted(self, operands: Operands) -> tuple[Self, Operands]:
        """For a product with these operands: itself with its own, and those that it changes."""
        return self, {}

    def drawn(self, operands: Operands, random: Any, for_timing: bool) -> Given:
        """Values for the operands that hold integers, from a NumPy generator. They are as a model
        would have them `for_timing`, and otherwise awkward."""
        return {}


class Group(NamedTuple):
    """One of a call's products. `index` is in the batch of each operand that has one."""

    rows: range  # of A and of D
    depth: range  # its stretch of K
    index: tuple[int, ...] = ()  # type: ignore[assignment]


@dataclass(frozen=True)
class Grouping(Aspect):
    """How one call holds several products. By default it holds one."""

    @property
    def products(self) -> int:
        """How many times M x N x K multiplications it takes."""
        return 1

    def groups(self, m: int, k: int, given: Given) -> list[Group]:
        """A row of D that is in none of them is zero."""
        return [Group(range(m), range(k))]


@dataclass(frozen=True)
class Quantisation(Aspect):
    """Scales that change along K, so that no epilogue can apply them. By default there are none."""

    def numbers(self, operand: Operand, given: Given, rows: int, depth: int) -> Values:
        """What A, B or DOWN stands for: `[..., rows, depth]`, in float64."""
        return given[operand].astype(float)


SINGLE, UNQUANTISED = Grouping(), Quantisation()
