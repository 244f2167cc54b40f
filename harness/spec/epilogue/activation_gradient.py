"""x * the slope of an activation, at the sums that the forward pass applied it to."""

from dataclasses import dataclass

from harness.spec.epilogue.activate import FUNCTIONS
from harness.spec.epilogue.operation import (
    EpilogueOperation,
    Given,
    Values,
    elements_argument,
    elements_type,
)
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

_STEP = 2.0**-20  # of a difference quotient, in float64


@dataclass(frozen=True)
class ActivationGradient(EpilogueOperation):
    sums: Matrix | None = None
    forward_activation: str | None = None
    grad_up: Matrix | None = None  # an output, after a gate: x * the activation. Dense, as D's type

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def cuda_type(self) -> str:
        sums, gated = elements_type(self.operands[Operand.SUMS]), int(bool(self.grad_up))
        return f"ActivationGradient<Activation::{self.forward_activation},{sums},{gated}>"

    @property
    def arguments(self) -> dict[str, object]:
        sums = elements_argument(Operand.SUMS, self.operands[Operand.SUMS])
        return {"sums": sums, "grad_up": Operand.GRAD_UP if self.grad_up else None}

    def reference(self, x: Values, given: Given) -> Values:
        function, sums = FUNCTIONS[str(self.forward_activation)], given[Operand.SUMS]
        # ReLU's slope at 0 is that on its left, as in PyTorch.
        right = 0 if self.forward_activation == "relu" else _STEP
        return x.times_function(
            lambda at: (function(at + right) - function(at - _STEP)) / (right + _STEP), sums
        )

    def saved(self, x: Values, up: Values, given: Given) -> dict[Operand, list[Values]]:
        if not self.grad_up:
            return {}
        function = FUNCTIONS[str(self.forward_activation)]
        return {Operand.GRAD_UP: [x.times_function(function, given[Operand.SUMS])]}
