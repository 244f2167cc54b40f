"""Something that a user does with a model, and the two sides that do it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from harness.torch import accelerate

Result = tuple[list[Tensor], list[Tensor]]  # outputs, gradients
Step = Callable[[], Result]

SIDES = ("before", "after")


@dataclass(frozen=True)
class Workload:
    title: str
    model: Any
    step: Step  # what is timed
    checked: Step | None = None  # what is compared, if `step` shows too little
    exact: Step | None = None  # the same with no autocast, if that differs
    inputs: Sequence[Tensor] = ()  # those that the fp32 run must widen with the weights

    @property
    def device(self) -> str:
        return next(self.model.parameters()).device.type

    def switch(self, side: str) -> None:
        accelerate(self.model, enabled=side == "after")
