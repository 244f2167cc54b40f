"""`a @ b + bias`, where `b` is a batch."""

from typing import Any

import torch
from torch import Tensor

from harness.ops.linear import INVARIANT, PLAIN
from harness.ops.matmul import OPERATION, parse
from harness.spec import Problem
from harness.spec.errors import InputError
from harness.torch.aten import aten_product, require_data
from harness.torch.eager import DTYPES, autocast_dtype
from harness.torch.problems import problem_of
from harness.torch.twins.twin import MODE, Twin, applier, is_column_major


def suits(a: Tensor, b: Tensor, bias: Tensor | None) -> bool:
    """Anything else is PyTorch's, with its results and its errors."""
    for x in (a, b) if bias is None else (a, b, bias):
        if not isinstance(x, Tensor) or hasattr(x, "__tensor_flatten__"):
            return False
        if x.is_nested or x.layout != torch.strided:
            return False
        is_alike = x.dtype == a.dtype and x.dtype in DTYPES
        if not (is_alike or (x.is_floating_point() and autocast_dtype(a))):
            return False
    if bias is not None:
        shape = b.shape[-1:] if bias.ndim == 1 else (*b.shape[:-2], 1, b.shape[-1])
        if tuple(bias.shape) != tuple(shape):
            return False
    return a.ndim >= 2


class _Batched(Twin):
    schema = f"batched_matmul(Tensor a, Tensor b, Tensor? bias, {MODE}) -> Tensor"
    dtypes = DTYPES

    def launch(self, *arguments: Any, batch_invariant: bool = False) -> Tensor:
        a, b, bias = arguments
        try:
            return OPERATION.run((a, b, None, None, bias), INVARIANT if batch_invariant else PLAIN)
        except (InputError, TypeError):  # nothing was launched; PyTorch has its own words for why
            return self._left_to_pytorch(a, b, bias, batch_invariant=batch_invariant)

    def reference(self, *arguments: Any) -> Tensor:
        require_data(*arguments)
        return aten_product(False, *arguments).contiguous()

    def unwritten(self, *arguments: Any) -> Tensor:
        a, b, _ = arguments
        k = b.shape[-2]
        torch._check(a.shape[-1] == k, lambda: f"K is {a.shape[-1]} in `a` and {k} in `b`")
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return a.new_empty((*batch, a.shape[-2], b.shape[-1]))

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        return 2 * shapes[0][-1] * out_shape.numel()

    def listed(self, *arguments: Any) -> Problem:
        a, b, bias = arguments
        return problem_of(parse, (a, b, None, None, bias), PLAIN)

    def differentiated(self, *arguments: Any, batch_invariant: bool = False) -> Tensor:
        return _apply(*arguments, batch_invariant)


class GemmStaircaseBatched(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, batch_invariant: bool
    ) -> Tensor:
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        ctx.layouts = [(x.shape, is_column_major(x)) for x in (a, b)]
        ctx.bias_shape = None if bias is None else bias.shape
        ctx.mode = {"batch_invariant": batch_invariant}
        return BATCHED(a, b, bias, **ctx.mode)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), (needs_a, needs_b, needs_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _gradient(grad, b.mT, *ctx.layouts[0], **ctx.mode) if needs_a else None,
            _gradient(a.mT, grad, *ctx.layouts[1]) if needs_b else None,
            grad.sum_to_size(ctx.bias_shape) if needs_bias else None,
            None,
        )


def _gradient(
    left: Tensor, right: Tensor, shape: torch.Size, is_transposed: bool, **mode: bool
) -> Tensor:
    if is_transposed:
        flipped = BATCHED(right.mT, left.mT, None, **mode)
        return flipped.sum_to_size(*shape[:-2], shape[-1], shape[-2]).mT
    return BATCHED(left, right, None, **mode).sum_to_size(shape)


_apply, BATCHED = applier(GemmStaircaseBatched), _Batched()
