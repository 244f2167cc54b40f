"""A twin with no derivative.

Its error waits for a backward pass, since a model is often run for inference with autograd on. So
the error is an op, which `torch.compile` can put in a backward graph that may never run.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.torch.eager import is_transformed
from harness.torch.twins.twin import Twin, applier

_WHY = (
    "block-scaled fp8 has no gradient and no `torch.func` rule: detach its inputs, or use a dense "
    "or a packed weight"
)


def _refuse(*_: Any) -> Tensor:
    raise RuntimeError(_WHY)


_LIBRARY = torch.library.Library("gemm_staircase", "FRAGMENT")
_LIBRARY.define("no_gradient(Tensor grad, SymInt[] shape, ScalarType dtype) -> Tensor")
_LIBRARY.impl("no_gradient", _refuse, "CompositeExplicitAutograd")
_NO_GRADIENT = torch.ops.gemm_staircase.no_gradient.default
torch.library.register_fake(
    _NO_GRADIENT, lambda grad, shape, dtype: grad.new_empty(shape, dtype=dtype), lib=_LIBRARY
)


class ForwardOnly(Twin):
    @abstractmethod
    def in_fp32(self, *arguments: Any) -> Any:
        """The reference, which autograd must not see: it would round the gradients to fp8."""

    def reference(self, *arguments: Any) -> Any:
        if is_transformed():
            _refuse()
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return self.differentiated(*arguments)
        with torch._C._DisableAutocast():
            return self.in_fp32(*arguments)

    def differentiated(self, *arguments: Any, **mode: bool) -> Any:
        return _apply(partial(self, **mode), *arguments)


class GemmStaircaseForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, twin: Callable[..., Any], *arguments: Any) -> Any:
        pairs = zip(arguments, ctx.needs_input_grad[1:], strict=True)
        ctx.wanted = [(x.shape, x.dtype) if is_needed else None for x, is_needed in pairs]
        return twin(*arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(like and _NO_GRADIENT(grads[-1], *like) for like in ctx.wanted)


_apply = applier(GemmStaircaseForwardOnly)
