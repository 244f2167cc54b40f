"""`harness.grouped_matmul`, whose derivatives are grouped products too."""

from typing import Any

import torch
from torch import Tensor

from harness.ops.grouped_matmul import OPERATION, parse
from harness.ops.request import Options
from harness.spec import Problem
from harness.spec.epilogue.activate import Activate
from harness.torch.problems import problem_of
from harness.torch.twins.reference import ACTIVATIONS, grouped
from harness.torch.twins.twin import MODE, Twin, applier, is_column_major

_ALIGNED_WIDTH = 8  # 16 bytes of a 16-bit type, so that TMA needs no copy


def _call(
    a: Tensor, b: Tensor, offsets: Tensor, bias: Tensor | None, activation: str | None,
    out_dtype: torch.dtype | None, batch_invariant: bool = False,
) -> tuple[tuple[Tensor | None, ...], Options]:  # fmt: skip
    arrays = (a, b, None, None, bias, None, None, None, None, offsets)
    return arrays, Options(activation, out_dtype=out_dtype, batch_invariant=batch_invariant)


class _Grouped(Twin):
    schema = (
        "grouped_matmul(Tensor a, Tensor b, Tensor offsets, Tensor? bias, str? activation, "
        f"ScalarType? out_dtype, {MODE}) -> Tensor"
    )

    def launch(self, *arguments: Any, **mode: Any) -> Tensor:
        return OPERATION.run(*_call(*arguments, **mode))

    def reference(self, *arguments: Any) -> Tensor:
        self.listed(*arguments)  # so that a bad argument is the same error on every device
        a, b, offsets, bias, activation, out_dtype = arguments
        if out_dtype:
            a, b = a.to(out_dtype), b.to(out_dtype)
        return ACTIVATIONS[activation](grouped(a, b, offsets, bias))

    def unwritten(self, *arguments: Any) -> Tensor:
        a, b, offsets, *_, out_dtype = arguments
        groups = offsets.shape[:1] if b.ndim == 2 else ()
        return a.new_empty((*groups, *a.shape[:1], *b.shape[-1:]), dtype=out_dtype)

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        """As if the groups reached the end."""
        return 2 * shapes[0].numel() * out_shape[-1]

    def listed(self, *arguments: Any) -> Problem:
        return problem_of(parse, *_call(*arguments))

    def differentiated(self, *arguments: Any, batch_invariant: bool = False) -> Tensor:
        """The activation is not fused, since its derivative needs the sums."""
        a, b, offsets, bias, activation, out_dtype = arguments
        sums = _apply(a, b, offsets, bias, out_dtype, batch_invariant)
        return sums if activation is None else ACTIVATIONS[Activate(activation).activation](sums)


class GemmStaircaseGrouped(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, offsets: Tensor, bias: Tensor | None,
        out_dtype: torch.dtype | None, batch_invariant: bool,
    ) -> Tensor:  # fmt: skip
        ctx.mode = {"batch_invariant": batch_invariant}
        out = GROUPED(a, b, offsets, bias, None, out_dtype, **ctx.mode)
        saved = a if b.requires_grad else None, b if a.requires_grad else None
        ctx.save_for_backward(*saved, offsets)
        ctx.call = b.ndim == 3, is_column_major(b), a.dtype, None if bias is None else bias.shape
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (a, b, offsets), (along_m, is_transposed, dtype, bias_shape) = ctx.saved_tensors, ctx.call
        needs_a, needs_b, _, needs_bias, *_ = ctx.needs_input_grad
        grad, grad_a, grad_b, grad_bias = grad.to(dtype).contiguous(), None, None, None

        def product(left: Tensor, right: Tensor, **mode: Any) -> Tensor:
            return GROUPED(left, right, offsets, None, None, None, **mode)

        if needs_a:
            grad_a = product(grad, b.mT, **ctx.mode) if along_m else product(b, grad.mT).T
        if needs_b:
            grad_b = product(grad.T, a).mT if along_m and is_transposed else product(a.T, grad)
        if needs_bias:
            grad_bias = bias_gradient(grad, offsets, bias_shape)
        return grad_a, grad_b, None, grad_bias, None, None


def bias_gradient(grad: Tensor, offsets: Tensor, shape: torch.Size) -> Tensor:
    wide = torch.promote_types(grad.dtype, torch.float32)
    if grad.ndim == 2:
        ones = grad.new_ones(grad.shape[0], _ALIGNED_WIDTH).T
        sums = GROUPED(ones, grad, offsets, None, None, None if wide is grad.dtype else wide)[:, :1]
    else:
        sums = grad.sum(1, keepdim=True, dtype=wide)
    return (sums[:, 0] if len(shape) < 3 else sums).sum_to_size(shape)


_apply, GROUPED = applier(GemmStaircaseGrouped), _Grouped()
