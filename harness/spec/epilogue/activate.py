"""An activation of x."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values
from harness.spec.errors import InputError

FUNCTIONS: dict[str, Callable[[float], float]] = {
    "relu": lambda x: max(x, 0),
    "gelu": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / 2 * (1 + math.tanh(x / 2)),
    "gelu_erf": lambda x: x / 2 * math.erfc(-x / math.sqrt(2)),
}
ACTIVATIONS = tuple(FUNCTIONS)  # as `Activation` in activation.cuh


@dataclass(frozen=True)
class Activate(EpilogueOperation):
    activation: str | None = None

    def __post_init__(self) -> None:
        if self.activation not in (None, *ACTIVATIONS):
            choices = ", ".join(ACTIVATIONS)
            raise InputError(f"unknown activation {self.activation!r}: use {choices} or None")

    @property
    def applies(self) -> bool:
        return self.activation is not None

    @property
    def is_costly(self) -> bool:
        return self.activation != "relu"

    @property
    def cuda_type(self) -> str:
        return f"Activate<Activation::{self.activation}>"

    def reference(self, x: Values, given: Given) -> Values:
        return x.through(FUNCTIONS[str(self.activation)], 1 if self.activation == "relu" else 1.13)
