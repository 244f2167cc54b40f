"""A block's fused products with their derivatives, by any route.

An MLP is two autograd nodes that meet at the sums, and not at the activation's output. So the
second's backward GEMM applies the activation's gradient, and the first sees only linear layers.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness.torch import eager
from harness.torch.fusion import unfused
from harness.torch.fusion.kernels import LINEAR
from harness.torch.fusion.routes import Route, saved_tensor_hooks
from harness.torch.gradients import rows
from harness.torch.twins.twin import applier, is_column_major

Maybe = Tensor | None
_is_grad_enabled, _any_requires_grad = torch.is_grad_enabled, torch._C._any_requires_grad


def mlp(
    route: Route, x: Tensor, weight: Maybe, bias: Maybe, up: Maybe, up_bias: Maybe, down: Maybe,
    down_bias: Maybe, residual: Maybe, activation: str | None, factor: float,
) -> Tensor:  # fmt: skip
    """`residual + factor * down(activation(weight(x)) * up(x))`, with one half or both."""
    hidden, sums, up_sums, is_recorded = x, None, None, _is_grad_enabled()
    if weight is not None:
        if is_recorded and _any_requires_grad(x, weight, bias, up, up_bias):
            hidden, sums, up_sums = _expand(route, activation, x, weight, bias, up, up_bias)
        else:
            hidden = route.linear(x, weight, bias, up, up_bias, None, activation, 1.0)
    if down is None:
        return hidden if sums is None else _activated(activation, hidden, sums, up_sums)
    last = hidden, down, down_bias, None, None, residual, None, factor
    if not (is_recorded and _any_requires_grad(hidden, sums, down, down_bias, residual)):
        return route.linear(*last)
    # A checkpoint stops recomputing at its last save, so the product comes after that.
    waits = saved_tensor_hooks() is not None and type(hidden) in eager.PLAIN_TYPES
    call = route, activation, factor, waits
    out = _contract(call, hidden, sums, up_sums, down, down_bias, residual)
    if waits:
        with torch.no_grad():
            route.linear(*last, out=out) if route.launches else out.copy_(route.linear(*last))
    return out


def projections(route: Route, x: Tensor, *layers: Maybe) -> Sequence[Tensor]:
    """Three weights, each followed by its bias. The third may be None."""
    if _is_grad_enabled() and _any_requires_grad(x, *layers):
        return _project(route, x, *layers)  # type: ignore[return-value]
    return route.shared(x, *layers)


def _weight_gradient(grad: Tensor, x: Tensor, is_turned: bool) -> Tensor:
    """In the weight's layout, or autograd copies it."""
    if is_turned:
        return eager.product(False, rows(x).t(), rows(grad), None).t()
    return eager.product(False, rows(grad).t(), rows(x), None)


def _save_layers(ctx: Any, route: Route, x: Tensor, weights: Sequence[Maybe]) -> None:
    """A frozen weight must not keep its layer's input alive."""
    kept = weights if x.requires_grad else [None] * len(weights)
    ctx.save_for_backward(x if _any_requires_grad(*weights) else None, *kept)
    ctx.call = route, [weight is not None and is_column_major(weight) for weight in weights]
    ctx.set_materialize_grads(False)


def _layer_gradients(ctx: Any, grads: Sequence[Maybe], needs: Sequence[bool]) -> list[Maybe]:
    """Of an input, and then of each weight and bias that multiplied it."""
    (x, *weights), (route, turned) = ctx.saved_tensors, ctx.call
    route, found = route.for_backward(), list[Maybe]([None] * len(needs))
    for index, grad in enumerate(grads):
        if grad is None:
            continue
        grad, weight = grad.contiguous(), weights[index]
        if needs[0] and found[0] is None:
            found[0] = route.product(False, grad, weight, None)
        elif needs[0]:
            found[0] = route.linear(grad, weight.t(), None, None, None, found[0], None, 1.0)
        if needs[1 + 2 * index]:
            found[1 + 2 * index] = _weight_gradient(grad, x, turned[index])
        if needs[2 + 2 * index]:
            found[2 + 2 * index] = rows(grad).sum(0)
    return found


class GemmStaircaseProjections(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, route: Route, x: Tensor, *layers: Maybe) -> tuple[Tensor, ...]:
        _save_layers(ctx, route, x, layers[::2])
        outputs, pairs = route.shared(x, *layers), zip(layers[::2], layers[1::2], strict=True)
        frozen = (
            y for y, pair in zip(outputs, pairs, strict=False) if not _any_requires_grad(x, *pair)
        )
        ctx.mark_non_differentiable(*frozen)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Maybe) -> tuple[Maybe, ...]:
        return None, *_layer_gradients(ctx, grads, ctx.needs_input_grad[1:])


class GemmStaircaseExpansion(torch.autograd.Function):
    """It gives the activation's output only as a value. The gradients come back to the sums."""

    @staticmethod
    def forward(
        ctx: Any, route: Route, activation: str, x: Tensor, weight: Tensor, bias: Maybe, up: Maybe,
        up_bias: Maybe,
    ) -> tuple[Maybe, ...]:  # fmt: skip
        _save_layers(ctx, route, x, (weight, up))
        up_sums = None
        if up is None and activation == "relu":  # whose output has the same slopes
            sums = route.linear(x, weight, bias, None, None, None, activation, 1.0)
            hidden = sums.detach()
        else:
            hidden, sums = route.saving(x, weight, bias, up, up_bias, activation)
        if up is not None:
            sums, up_sums = sums.chunk(2, -1)
        ctx.mark_non_differentiable(hidden)
        return hidden, sums, up_sums

    @staticmethod
    def backward(ctx: Any, _: Maybe, *grads: Maybe) -> tuple[Maybe, ...]:
        return None, None, *_layer_gradients(ctx, grads, ctx.needs_input_grad[2:])


class GemmStaircaseActivation(torch.autograd.Function):
    """For an expansion that no product of ours follows."""

    @staticmethod
    def forward(ctx: Any, activation: str, hidden: Tensor, sums: Tensor, up_sums: Maybe) -> Tensor:
        ctx.save_for_backward(sums, up_sums)
        ctx.activation = activation
        return hidden.detach()  # an input itself could not be changed in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Maybe, ...]:
        sums, up_sums = ctx.saved_tensors
        return (None, None, *unfused.through_activation(grad, sums, up_sums, ctx.activation), None)[
            :4
        ]


class GemmStaircaseContraction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: tuple[Route, str | None, float, bool], hidden: Tensor, sums: Maybe,
        up_sums: Maybe, weight: Tensor, bias: Maybe, residual: Maybe,
    ) -> Tensor:  # fmt: skip
        route, _, factor, waits = call
        flows_on = sums is not None or hidden.requires_grad
        of_product = hidden if weight.requires_grad else None, weight if flows_on else None
        ctx.save_for_backward(sums, up_sums, *of_product)
        ctx.call = *call[:3], is_column_major(weight)
        if waits:
            return LINEAR.unwritten(hidden, weight)
        return route.linear(hidden, weight, bias, None, None, residual, None, factor)

    @staticmethod
    def backward(ctx: Any, given: Tensor) -> tuple[Maybe, ...]:
        sums, up_sums, hidden, weight = ctx.saved_tensors
        route, activation, factor, is_turned = ctx.call
        _, needs_hidden, _, _, needs_weight, needs_bias, needs_residual = ctx.needs_input_grad
        route, grad = route.for_backward(), given.contiguous()
        grad_hidden, grad_weight, of_sums = None, None, [None, None]
        if sums is not None:
            of_sums = [*route.gradient(grad, weight.t(), sums, up_sums, activation), None][:2]
            if needs_weight and _is_grad_enabled():  # the value that was saved has no derivative
                hidden = unfused.activated(sums, up_sums, activation)
        elif needs_hidden:
            grad_hidden = route.product(False, grad, weight, None)
        if needs_weight:
            grad_weight = _weight_gradient(grad, hidden, is_turned)
        if factor != 1:  # an adapter's results are far smaller than its gradient
            grad_hidden, grad_weight = (
                x if x is None else x * factor for x in (grad_hidden, grad_weight)
            )
        grad_bias = rows(grad).sum(0) if needs_bias else None
        return (
            None,
            grad_hidden,
            *of_sums,
            grad_weight,
            grad_bias,
            given if needs_residual else None,
        )


_project, _expand = applier(GemmStaircaseProjections), applier(GemmStaircaseExpansion)
_activated, _contract = applier(GemmStaircaseActivation), applier(GemmStaircaseContraction)
