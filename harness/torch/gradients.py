"""The derivative of `x @ weight + bias`, whoever multiplies."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# (transposed, x, weight, bias). A transposed weight is `[N,K]`, and any other is `[K,N]`.
Product = Callable[[bool, Tensor, Tensor, Tensor | None], Tensor]


def rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def unwritten(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A result with no values yet. It is no view, or autograd would forbid changing it in place."""
    return x.new_empty((*x.shape[:-1], weight.shape[0 if transposed else 1]))


class GemmStaircaseProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        # This pass's, and then differentiable ones: for x's gradient, and last for the weight's.
        products: tuple[Product, ...],
        transposed: bool,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
    ) -> Tensor:
        # A frozen weight must not keep its layer's input alive.
        saved = (x if weight.requires_grad else None, weight if x.requires_grad else None)
        # In the order of `addmm` or of `mm`, since a checkpoint may run ours and then theirs.
        order = -1 if bias is None else 1
        ctx.save_for_backward(*saved[::order])
        ctx.call = products[1], products[-1], transposed, order, weight.stride()
        return products[0](transposed, x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        of_rows, product, transposed, order, (row_stride, column_stride) = ctx.call
        x, weight = ctx.saved_tensors[::order]
        _, _, needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad_x = grad_weight = None
        flat = rows(grad) if needs_weight or needs_bias else grad
        if needs_x:
            merged = grad if grad.is_contiguous() else flat.view(grad.shape)  # one copy at most
            grad_x = of_rows(not transposed, merged, weight, None)
        if needs_weight:
            left, right = (flat, rows(x)) if transposed else (rows(x), flat)
            if row_stride == 1 != column_stride:  # in the weight's layout, or autograd copies it
                grad_weight = product(False, right.t(), left, None).t()
            else:
                grad_weight = product(False, left.t(), right, None)
        return None, None, grad_x, grad_weight, flat.sum(0) if needs_bias else None


# `Function.apply` wraps this in Python that serves `torch.func`, which never gets here.
differentiated = super(torch.autograd.Function, GemmStaircaseProduct).apply
