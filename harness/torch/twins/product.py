"""What the twins of a quantised `matmul` and `grouped_matmul` share."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from harness.ops import grouped_matmul, matmul
from harness.ops.request import Options
from harness.spec import Problem
from harness.torch.problems import problem_of
from harness.torch.twins.reference import ACTIVATIONS, grouped
from harness.torch.twins.twin import Twin

TENSORS = "Tensor a, Tensor b, Tensor? offsets, Tensor? bias"


class Product(Twin):
    """Its arguments start with `TENSORS` and end with the activation. `offsets` groups the rows."""

    autocasts = ("a", "bias")

    @abstractmethod
    def call(
        self, *arguments: Any, batch_invariant: bool = False
    ) -> tuple[tuple[Any, ...], Options]:
        """As the launcher takes it."""

    def launch(self, *arguments: Any, **mode: bool) -> Tensor:
        return _function(*arguments).OPERATION.run(*self.call(*arguments, **mode))

    def unwritten(self, *arguments: Any) -> Tensor:
        shape, dtype = _function(*arguments).OPERATION.result_of(*self.call(*arguments))
        return arguments[0].new_empty(shape, dtype=torch.bfloat16 if dtype else None)

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        return 2 * shapes[0][-1] * out_shape.numel()

    def listed(self, *arguments: Any) -> Problem:
        return problem_of(_function(*arguments).parse, *self.call(*arguments))


def _function(a: Tensor, b: Tensor, offsets: Tensor | None, *_: Any) -> Any:
    return matmul if offsets is None else grouped_matmul


def of_dense(
    a: Tensor, b: Tensor, offsets: Tensor | None, bias: Tensor | None, activation: str | None
) -> Tensor:
    """In PyTorch's own ops."""
    if offsets is not None:
        return ACTIVATIONS[activation](grouped(a, b, offsets, bias))
    return ACTIVATIONS[activation](a @ b if bias is None else (a @ b + bias).to(a.dtype))
