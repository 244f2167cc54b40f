"""x * the up sums that a gated product's forward pass saved."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import (
    EpilogueOperation,
    Given,
    Values,
    elements_argument,
    elements_type,
)
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


@dataclass(frozen=True)
class MultiplyByUp(EpilogueOperation):
    up_sums: Matrix | None = None

    @property
    def cuda_type(self) -> str:
        return f"MultiplyByUp<{elements_type(self.operands[Operand.UP_SUMS])}>"

    @property
    def arguments(self) -> dict[str, object]:
        return {"up_sums": elements_argument(Operand.UP_SUMS, self.operands[Operand.UP_SUMS])}

    def reference(self, x: Values, given: Given) -> Values:
        return x * given[Operand.UP_SUMS]
