"""Adds a bias to a gated product's second sum."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values, line_argument, rank_of
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


@dataclass(frozen=True)
class AddUpBias(EpilogueOperation):
    up_bias: Matrix | None = None

    @property
    def vectors(self) -> tuple[int, int]:
        return 0, 1

    @property
    def cuda_type(self) -> str:
        return f"AddUpBias<{self.operands[Operand.UP_BIAS].dtype},{rank_of(self.up_bias)}>"

    @property
    def arguments(self) -> dict[str, object]:
        return {"up_bias": line_argument(Operand.UP_BIAS, self.up_bias)}

    def reference(self, x: Values, given: Given) -> Values:
        return x

    def up_reference(self, up: Values, given: Given) -> Values:
        return up + given[Operand.UP_BIAS]
