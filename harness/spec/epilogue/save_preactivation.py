"""Writes a gated product's two sums, with their biases, for the backward pass."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


@dataclass(frozen=True)
class SavePreactivation(EpilogueOperation):
    preactivation: Matrix | None = None  # `[M,2N]`, dense and of D's type; the gate's come first

    @property
    def cuda_type(self) -> str:
        return "SavePreactivation"

    @property
    def arguments(self) -> dict[str, object]:
        return {"preactivation": Operand.PREACTIVATION}

    def reference(self, x: Values, given: Given) -> Values:
        return x
