"""A linear layer's two backward products, straight on the launcher or by any other means.

The first of each pair makes no view: in a step that the CPU limits, one costs as much as a launch.
"""

from collections.abc import Callable

from torch import Tensor

from harness.ops import fused
from harness.torch import eager
from harness.torch.fusion.kernels import options_for
from harness.torch.gradients import Product, rows


def launch_of_input(
    batch_invariant: bool, grad: Tensor, weight: Tensor, onto: Tensor | None, factor: float
) -> Tensor:
    """`onto + factor * grad @ weight`."""
    options = options_for(None, factor, onto is not None, batch_invariant)
    return fused.INPUT_GRADIENT.run((grad, weight, None, onto, None), options)


def of_input(
    linear: Callable[..., Tensor], product: Product, grad: Tensor, weight: Tensor,
    onto: Tensor | None, factor: float,
) -> Tensor:  # fmt: skip
    if onto is None and factor == 1:
        return product(False, grad, weight, None)
    return linear(grad, weight.t(), None, None, None, onto, None, factor)


def launch_of_weight(left: Tensor, right: Tensor, factor: float, in_fp32: bool) -> Tensor:
    """`factor * left.T @ right`, over all their leading dimensions."""
    options = options_for(None, factor, False, False, "fp32" if in_fp32 else None)
    return fused.WEIGHT_GRADIENT.run((left, right, None, None, None), options)


def of_weight(left: Tensor, right: Tensor, factor: float, in_fp32: bool) -> Tensor:
    """Autograd widens it."""
    gradient = eager.product(False, rows(left).t(), rows(right), None)
    return gradient if factor == 1 else gradient * factor
