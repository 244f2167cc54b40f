"""Starts the builds that fused blocks will need, all at once and ahead of their calls."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.ops import fused
from harness.spec.errors import InputError
from harness.spec.ranges import TOPS
from harness.torch import builds, eager
from harness.torch.fusion.kernels import GRADIENT, LINEAR, SAVING, SHARED
from harness.torch.switching import mode_of

# By `id`, each block that has not yet been called on a GPU, with its sites.
WAITING: dict[int, tuple["weakref.ref[nn.Module]", Sequence[Any]]] = {}

_Layout = tuple[tuple[int, ...], tuple[int, ...]] | None  # a shape and its strides


class Expected(NamedTuple):
    """One site's call. With no activation and no residual, it is of projections."""

    layers: list[Any]
    first: Tensor  # the first layer's own weight
    weights: list[Tensor | None]  # three, as `[N,K]`, each followed by its bias
    activation: str | None
    adds: bool


def stand_ins(found: list[Any] | None) -> list[Any] | None:
    if not found or not eager.is_on_gpu(found[0]) or nn.parameter.is_lazy(found[0]):
        return None
    tensors = [found[0]]
    for weight, bias, is_linear in zip(found[::3], found[1::3], found[2::3], strict=True):
        tensors += weight.detach() if is_linear else weight.detach().t(), bias
    return tensors


def expect(block: nn.Module, sites: Sequence[Any]) -> None:
    key = id(block)
    WAITING[key] = weakref.ref(block, lambda _: WAITING.pop(key, None)), sites


def start_forward_builds() -> None:
    """Those that the weights alone settle. An fp32 one waits to learn autocast's type."""
    for _, call in _waiting():
        _start(call, call.first.dtype, None)


def note_launch(block: nn.Module, x: Tensor, dtype: torch.dtype) -> None:
    """The first call shows the type. Training seldom changes M, so it builds for only that."""
    rows = x.numel() // x.shape[-1] if torch.is_grad_enabled() else None
    for key, call in _waiting():
        WAITING.pop(key, None)
        _start(call, dtype, rows)
    WAITING.pop(id(block), None)


def _waiting() -> Iterator[tuple[int, Expected]]:
    for key, (reference, sites) in list(WAITING.items()):
        if (block := reference()) is not None:
            yield from ((key, call) for site in sites for call in site.expected(block))


def _start(call: Expected, dtype: torch.dtype, training_rows: int | None) -> None:
    if dtype not in eager.DTYPES:
        return
    if not call.adds:  # these layers are unlikely ever to run alone
        for layer in call.layers:
            builds.WAITING.pop(id(layer), None)
    layouts = tuple(x if x is None else (tuple(x.shape), x.stride()) for x in call.weights)
    kind = dtype, call.first.get_device(), mode_of(call.layers[0]).batch_invariant
    _start_once(layouts, call.activation, call.adds, training_rows, *kind)


@lru_cache(1024)  # a model's blocks share a few shapes
def _start_once(
    layouts: tuple[_Layout, ...], activation: str | None, adds: bool, training_rows: int | None,
    dtype: torch.dtype, gpu: int, batch_invariant: bool,
) -> None:  # fmt: skip
    weights = [x and torch.empty_strided(*x, dtype=dtype, device="meta") for x in layouts]
    rows = training_rows or TOPS[-1]
    for kernel, *arguments in _calls(weights, activation, adds, rows, bool(training_rows)):
        with suppress(InputError, TypeError):  # the call itself will decline
            problem = kernel.problem(*arguments, batch_invariant=batch_invariant)
            fused.prebuild(problem, gpu, for_every_m=not training_rows)


def _calls(
    weights: list[Any], activation: str | None, adds: bool, rows: int, is_training: bool
) -> Iterator[tuple[Any, ...]]:
    """As products.py makes them."""

    def into(weight: Tensor) -> Tensor:
        return weight.new_empty((rows, weight.shape[1]))

    def linear(weight: Tensor, bias: Tensor | None = None, adds: bool = False) -> tuple[Any, ...]:
        residual = into(weight.t()) if adds else None
        return LINEAR, into(weight), weight, bias, None, None, residual, None, 1.0

    first, up, down = weights[::2]
    is_shared = not (activation or adds)
    if is_shared:
        yield SHARED, into(first), *weights
    elif first is not None and is_training:
        yield SAVING, into(first), *weights[:4], activation
    elif first is not None:
        yield LINEAR, into(first), *weights[:4], None, activation, 1.0
    if down is not None and not is_shared:
        yield linear(down, weights[5], adds)
    if not is_training:
        return
    if down is not None and activation:
        sums = into(down)
        yield GRADIENT, into(down.t()), down.t(), sums, None if up is None else sums, activation
    for index, weight in enumerate((first, up, down if is_shared else None)):
        if weight is not None:
            yield linear(weight.t(), None, adds=index > 0)
