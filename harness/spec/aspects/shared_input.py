"""Two or three products of one A, each with a weight, an output and perhaps a bias of its own."""

from dataclasses import dataclass

from harness.spec.aspects.aspect import Grouping
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, B, D, Operand

# For each product, where its operands are among the call's.
PLACES = (
    {B: B, D: D, BIAS: BIAS},
    {B: Operand.B2, D: Operand.D2, BIAS: Operand.BIAS2},
    {B: Operand.B3, D: Operand.D3, BIAS: Operand.BIAS3},
)


@dataclass(frozen=True)
class SharedInput(Grouping):
    """The problem's own N, B, D and bias are the first product's. All are laid out alike."""

    b2: Matrix
    d2: Matrix
    bias2: Matrix | None = None
    b3: Matrix | None = None
    d3: Matrix | None = None
    bias3: Matrix | None = None

    def __str__(self) -> str:
        return "beside others of the same input"
