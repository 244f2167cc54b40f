"""Writes the sums, with their biases, for the backward pass."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


@dataclass(frozen=True)
class SavePreactivation(EpilogueOperation):
    preactivation: Matrix | None = None  # dense, as D's type; `[M,2N]` if gated, the gate's first

    @property
    def cuda_type(self) -> str:
        return "SavePreactivation"

    @property
    def arguments(self) -> dict[str, object]:
        pitch = self.operands[Operand.PREACTIVATION].row_stride
        return {"preactivation": Operand.PREACTIVATION, "pitch": pitch}

    def reference(self, x: Values, given: Given) -> Values:
        return x

    def saved(self, x: Values, up: Values, given: Given) -> dict[Operand, list[Values]]:
        is_gated = self.operands[Operand.PREACTIVATION].cols > x.value.shape[-1]
        return {Operand.PREACTIVATION: [x, up] if is_gated else [x]}
