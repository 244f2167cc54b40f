"""A block's fused products with their derivatives, by any route.

An MLP is two autograd nodes that meet at the sums, and not at the activation's output. So the
second's backward GEMM applies the activation's gradient, and the first sees only linear layers.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from harness.spec.errors import InputError
from harness.torch import eager
from harness.torch.fusion import unfused
from harness.torch.fusion.kernels import LINEAR
from harness.torch.fusion.routes import UNFUSED, Route, saved_tensor_hooks
from harness.torch.twins.twin import applier

Maybe: TypeAlias = Tensor | None
# Weights, each followed by its bias. `layers` are as the kernels take them, and `masters` get the
# gradients. They differ only where a weight is in fp32, and its copy has no node in the graph.
Layers = Sequence[Any]

_is_grad_enabled, _any_requires_grad = torch.is_grad_enabled, torch._C._any_requires_grad


def mlp(
    route: Route, x: Tensor, layers: Layers, masters: Layers, residual: Maybe,
    activation: str | None, factor: float,
) -> Tensor:  # fmt: skip
    """`residual + factor * down(activation(gate(x)) * up(x))`, with one half or both."""
    hidden, sums, up_sums, is_recorded = x, None, None, _is_grad_enabled()
    if layers[0] is not None:
        if is_recorded and _any_requires_grad(x, *masters[:4]):
            hidden, sums, up_sums = _expand((route, layers[:4], activation), x, *masters[:4])
        else:
            hidden = route.linear(x, *layers[:4], None, activation, 1.0)
    if layers[4] is None:
        return hidden if sums is None else _activated(activation, hidden, sums, up_sums)
    last = hidden, *layers[4:], None, None, residual, None, factor
    if not (is_recorded and _any_requires_grad(hidden, sums, *masters[4:], residual)):
        return route.linear(*last)
    # A checkpoint stops recomputing at its last save, so the product comes after that.
    waits = saved_tensor_hooks() is not None and type(hidden) in eager.PLAIN_TYPES
    out = _contract((route, last, activation, waits), hidden, sums, up_sums, *masters[4:], residual)
    if waits:
        with torch.no_grad():
            route.linear(*last, out=out) if route.launches else out.copy_(route.linear(*last))
    return out


def projections(route: Route, x: Tensor, layers: Layers, masters: Layers) -> Sequence[Tensor]:
    """Of three layers, of which the third may be None."""
    if _is_grad_enabled() and _any_requires_grad(x, *masters):
        return _project((route, layers), x, *masters)
    return route.shared(x, *layers)


def _facts(weight: Tensor, master: Tensor, bias: Maybe) -> tuple[Any, ...]:
    """What a layer's gradients need to know, apart from the tensors that are saved."""
    row_stride, column_stride = master.stride()
    return (
        None if master is weight else master,
        row_stride == 1 != column_stride,
        bias is not None and bias.dtype,
    )


def _of_parameters(
    route: Route, grad: Tensor, x: Tensor, facts: tuple[Any, ...], needs: Sequence[bool],
    factor: float,
) -> tuple[Maybe, Maybe]:  # fmt: skip
    (master, is_turned, bias_dtype), of_weight, of_bias = facts, None, None
    if needs[0] and is_turned:  # in the weight's layout, or autograd copies it
        of_weight = route.of_weight(x, grad, factor, master is not None).t()
    elif needs[0]:
        of_weight = route.of_weight(grad, x, factor, master is not None)
    if needs[1]:
        leading = tuple(range(grad.ndim - 1))
        of_bias = grad.sum(leading, dtype=bias_dtype) if leading else grad
    return of_weight, of_bias


def _differentiable(weight: Tensor, facts: tuple[Any, ...]) -> Tensor:
    return weight if facts[0] is None or not _is_grad_enabled() else facts[0].to(weight.dtype)


def _by_a_route(gradients: Callable[..., Any], ctx: Any, grads: Any) -> Any:
    """The launcher refuses a gradient that is no plain tensor, such as a batched one."""
    saved, route = ctx.saved_tensors, ctx.call[0].for_backward()
    try:
        return gradients(route, ctx, saved, grads)
    except (InputError, TypeError):
        if not route.launches:
            raise
    return gradients(UNFUSED[route.batch_invariant], ctx, saved, grads)


def _save_layers(ctx: Any, route: Route, x: Tensor, layers: Layers, masters: Layers) -> None:
    """A frozen weight must not keep its layer's input alive."""
    weights = layers[::2]
    kept = weights if x.requires_grad else [None] * len(weights)
    ctx.save_for_backward(x if _any_requires_grad(*masters[::2]) else None, *kept)
    each = zip(weights, masters[::2], masters[1::2], strict=True)
    ctx.call = route, [_facts(*own) for own in each if own[0] is not None]
    ctx.set_materialize_grads(False)


def _layer_gradients(route: Route, ctx: Any, saved: Any, grads: Sequence[Maybe]) -> Any:
    """Of an input, and then of each weight and bias that multiplied it."""
    needs = ctx.needs_input_grad
    found: list[Maybe] = [None] * len(needs)
    for index, grad in enumerate(grads):
        if grad is not None:
            grad, facts, own = (
                grad.contiguous(),
                ctx.call[1][index],
                slice(2 * index + 2, 2 * index + 4),
            )
            if needs[1]:
                found[1] = route.of_input(
                    grad, _differentiable(saved[1 + index], facts), found[1], 1.0
                )
            found[own] = _of_parameters(route, grad, saved[0], facts, needs[own], 1.0)
    return tuple(found)


class GemmStaircaseProjections(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Route, Layers], x: Tensor, *masters: Maybe) -> Any:
        route, layers = call
        _save_layers(ctx, route, x, layers, masters)
        outputs = route.shared(x, *layers)
        if not route.launches:  # a view could not be changed in place
            outputs = [output.detach() for output in outputs]
        if not x.requires_grad:
            pairs = zip(outputs, masters[::2], masters[1::2], strict=False)
            ctx.mark_non_differentiable(*(y for y, *own in pairs if not _any_requires_grad(*own)))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Maybe) -> Any:
        return _by_a_route(_layer_gradients, ctx, grads)


class GemmStaircaseExpansion(torch.autograd.Function):
    """It gives the activation's output only as a value. The gradients come back to the sums."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Route, Layers, str], x: Tensor, *masters: Maybe) -> Any:
        (route, layers, activation), up_sums = call, None
        _save_layers(ctx, route, x, layers, masters)
        if layers[2] is None and activation == "relu":  # whose output has the same slopes
            sums = route.linear(x, *layers, None, activation, 1.0)
            hidden = sums.detach()
        else:
            hidden, sums = route.saving(x, *layers, activation)
        if layers[2] is not None:
            sums, up_sums = sums.chunk(2, -1)
        ctx.mark_non_differentiable(hidden)
        return hidden, sums, up_sums

    @staticmethod
    def backward(ctx: Any, _: Maybe, *grads: Maybe) -> Any:
        return _by_a_route(_layer_gradients, ctx, grads)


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
        of_sums = unfused.through_activation(grad, sums, up_sums, ctx.activation)
        return (None, None, *of_sums, None)[:4]


class GemmStaircaseContraction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: tuple[Route, Any, str | None, bool], hidden: Tensor, sums: Maybe,
        up_sums: Maybe, master: Tensor, bias: Maybe, residual: Maybe,
    ) -> Tensor:  # fmt: skip
        route, last, activation, waits = call
        weight, flows_on = last[1], sums is not None or hidden.requires_grad
        of_product = hidden if master.requires_grad else None, weight if flows_on else None
        ctx.save_for_backward(sums, up_sums, *of_product)
        ctx.call = route, _facts(weight, master, bias), activation, last[-1]
        return LINEAR.unwritten(hidden, weight) if waits else route.linear(*last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _by_a_route(_contraction_gradients, ctx, grad)


def _contraction_gradients(route: Route, ctx: Any, saved: Any, given: Tensor) -> Any:
    (sums, up_sums, hidden, weight), (_, facts, activation, factor) = saved, ctx.call
    needs, grad = ctx.needs_input_grad, given.contiguous()
    of_inputs: list[Maybe] = [None, None, None]
    if sums is not None:
        of_sums = route.gradient(grad, _differentiable(weight, facts), sums, up_sums, activation)
        of_inputs[1 : 1 + len(of_sums)] = of_sums
        if needs[4] and _is_grad_enabled():  # the value that was saved has no derivative
            hidden = unfused.activated(sums, up_sums, activation)
    elif needs[1]:
        of_inputs[0] = route.of_input(grad, _differentiable(weight, facts), None, factor)
    of_layer = _of_parameters(route, grad, hidden, facts, needs[4:], factor)
    return None, *of_inputs, *of_layer, given if needs[6] else None


_project, _expand = applier(GemmStaircaseProjections), applier(GemmStaircaseExpansion)
_activated, _contract = applier(GemmStaircaseActivation), applier(GemmStaircaseContraction)
