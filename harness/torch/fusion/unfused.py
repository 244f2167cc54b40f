"""What each fused kernel computes, as separate products and PyTorch's own arithmetic."""

from collections.abc import Callable

import torch
from torch import Tensor

from harness.torch.gradients import Product
from harness.torch.twins.reference import ACTIVATIONS

_ATEN = torch.ops.aten


def _silu_backward(grad: Tensor, sums: Tensor) -> Tensor:
    if not torch.is_grad_enabled():
        return _ATEN.silu_backward(grad, sums)  # which has no derivative
    share = sums.sigmoid()
    return grad * share * (1 + sums * (1 - share))


_BACKWARDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, sums: _ATEN.threshold_backward(grad, sums, 0),
    "gelu": lambda grad, sums: _ATEN.gelu_backward(grad, sums, approximate="tanh"),
    "gelu_erf": _ATEN.gelu_backward,
    "silu": _silu_backward,
}


def activated(sums: Tensor, up_sums: Tensor | None, activation: str | None) -> Tensor:
    hidden = ACTIVATIONS[activation](sums)
    return hidden if up_sums is None else hidden * up_sums


def through_activation(
    grad: Tensor, sums: Tensor, up_sums: Tensor | None, activation: str
) -> list[Tensor]:
    """From the gradient of `activated` to those of its sums."""
    if up_sums is None:
        return [_BACKWARDS[activation](grad, sums)]
    return [_BACKWARDS[activation](grad * up_sums, sums), grad * ACTIVATIONS[activation](sums)]


def linear(
    product: Product, x: Tensor, weight: Tensor, bias: Tensor | None, up: Tensor | None,
    up_bias: Tensor | None, residual: Tensor | None, activation: str | None, factor: float,
) -> Tensor:  # fmt: skip
    sums = product(True, x, weight, bias)
    out = activated(sums, None if up is None else product(True, x, up, up_bias), activation)
    out = out if factor == 1 else out * factor
    return out if residual is None else out + residual


def saving(
    product: Product, x: Tensor, weight: Tensor, bias: Tensor | None, up: Tensor | None,
    up_bias: Tensor | None, activation: str,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    sums = product(True, x, weight, bias)
    up_sums = None if up is None else product(True, x, up, up_bias)
    both = sums if up_sums is None else torch.cat([sums, up_sums], -1)
    return activated(sums, up_sums, activation), both


def gradient(
    product: Product, grad: Tensor, weight: Tensor, sums: Tensor, up_sums: Tensor | None,
    activation: str,
) -> list[Tensor]:  # fmt: skip
    return through_activation(product(False, grad, weight, None), sums, up_sums, activation)


def shared(product: Product, x: Tensor, *layers: Tensor | None) -> list[Tensor]:
    pairs = zip(layers[::2], layers[1::2], strict=True)
    return [product(True, x, weight, bias) for weight, bias in pairs if weight is not None]
