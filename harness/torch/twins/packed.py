"""A product with a `PackedWeight`, which the op takes as its bytes and its description."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.ops.packed_weight import Described
from harness.ops.request import Options
from harness.spec import OFFSETS
from harness.spec.epilogue.activate import Activate
from harness.spec.operands import Operand
from harness.torch.twins.grouped import bias_gradient
from harness.torch.twins.product import TENSORS, Product, of_dense
from harness.torch.twins.reference import ACTIVATIONS, unpacked
from harness.torch.twins.twin import MODE, applier

_UNUSED = (None,) * (Operand.ORDER - OFFSETS - 1)


class _Packed(Product):
    schema = (
        f"packed_matmul({TENSORS}, Tensor? order, str packing, str? activation, {MODE}) -> Tensor"
    )

    def call(
        self, *arguments: Any, batch_invariant: bool = False
    ) -> tuple[tuple[Any, ...], Options]:
        a, b, offsets, bias, order, packing, activation = arguments
        arrays = a, b, None, None, bias, None, None, None, None, offsets
        options = Options(activation, batch_invariant=batch_invariant, packing=packing)
        return arrays if order is None else (*arrays, *_UNUSED, order), options

    def reference(self, *arguments: Any) -> Tensor:
        self.listed(*arguments)  # so that a bad argument is the same error on every device
        a, b, offsets, bias, order, packing, activation = arguments
        return of_dense(a, unpacked(b, packing, a, order), offsets, bias, activation).contiguous()

    def differentiated(self, *arguments: Any, batch_invariant: bool = False) -> Tensor:
        """The activation is not fused, since its derivative needs the sums."""
        sums, activation = _apply(*arguments[:-1], batch_invariant), arguments[-1]
        return sums if activation is None else ACTIVATIONS[Activate(activation).activation](sums)


class GemmStaircasePacked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, offsets: Tensor | None, bias: Tensor | None,
        order: Tensor | None, packing: str, batch_invariant: bool,
    ) -> Tensor:  # fmt: skip
        ctx.save_for_backward(b, offsets, order)
        ctx.call = Described.transposed(packing), a.shape, None if bias is None else bias.shape
        ctx.product = partial(PACKED, batch_invariant=batch_invariant)
        return ctx.product(a, b, offsets, bias, order, packing, None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (b, offsets, order), (transposed, a_shape, bias_shape) = ctx.saved_tensors, ctx.call
        needs_a, _, _, needs_bias, *_ = ctx.needs_input_grad
        grad, grad_a, grad_bias = grad.contiguous(), None, None
        if needs_a:
            grad_a = ctx.product(grad, b, offsets, None, order, transposed, None).sum_to_size(
                a_shape
            )
        if needs_bias and offsets is not None:
            grad_bias = bias_gradient(grad, offsets, bias_shape)
        elif needs_bias:
            grad_bias = grad.sum(-2, keepdim=True, dtype=torch.float32).sum_to_size(bias_shape)
        return grad_a, None, None, grad_bias, None, None, None


_apply, PACKED = applier(GemmStaircasePacked), _Packed()
