"""Starts the builds that fused blocks will need, all at once and ahead of their calls."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from harness.ops import fused
from harness.ops.request import Options
from harness.spec.errors import InputError
from harness.spec.ranges import TOPS
from harness.torch import builds, eager
from harness.torch.fusion.kernels import GRADIENT, LINEAR, SAVING, SHARED
from harness.torch.problems import problem_of
from harness.torch.switching import mode_of

# By `id`, each block that has not yet been called on a GPU, with its sites.
WAITING: dict[int, tuple["weakref.ref[nn.Module]", Sequence[Any]]] = {}

_Layout = tuple[tuple[int, ...], tuple[int, ...], bool] | None  # shape, strides, and if it is fp32


class Expected(NamedTuple):
    """One site's call. With no activation and no residual, it is of projections."""

    layers: list[Any]
    weights: list[Tensor | None]  # three, as `[N,K]`, each followed by its bias
    activation: str | None
    adds: bool


def is_ready(parameters: list[Any] | None) -> TypeGuard[list[Any]]:
    return bool(parameters and eager.is_on_gpu(parameters[0]))


def expect(block: nn.Module, sites: Sequence[Any]) -> None:
    key = id(block)
    WAITING[key] = weakref.ref(block, lambda _: WAITING.pop(key, None)), sites


def start_forward_builds() -> None:
    """Those that the weights alone settle. An fp32 one waits to learn autocast's type."""
    for _, call in _waiting():
        _start(call, call.layers[0].weight.dtype, None)


def note_launch(block: nn.Module, x: Tensor) -> None:
    """The first call shows the type. Training seldom changes M, so it builds for only that."""
    rows = x.numel() // x.shape[-1] if torch.is_grad_enabled() else None
    for key, call in _waiting():
        WAITING.pop(key, None)
        _start(call, x.dtype, rows)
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
    layouts = tuple(
        x if x is None else (tuple(x.shape), x.stride(), x.dtype is torch.float32)
        for x in call.weights
    )
    kind = dtype, call.layers[0].weight.get_device(), mode_of(call.layers[0]).batch_invariant
    _start_once(layouts, call.activation, call.adds, training_rows, *kind)


@lru_cache(1024)  # a model's blocks share a few shapes
def _start_once(
    layouts: tuple[_Layout, ...], activation: str | None, adds: bool, training_rows: int | None,
    dtype: torch.dtype, gpu: int, batch_invariant: bool,
) -> None:  # fmt: skip
    def stand_in(shape: tuple[int, ...], strides: tuple[int, ...], is_fp32: bool) -> Tensor:
        own = torch.float32 if is_fp32 and len(shape) == 1 and not batch_invariant else dtype
        return torch.empty_strided(shape, strides, dtype=own, device="meta")

    weights, rows = [x and stand_in(*x) for x in layouts], training_rows or TOPS[-1]
    with suppress(InputError, TypeError):  # the call itself will decline
        for kernel, *arguments in _calls(weights, activation, adds, rows, bool(training_rows)):
            problem = kernel.problem(*arguments, batch_invariant=batch_invariant)
            fused.prebuild(problem, gpu, for_every_m=not training_rows)
        for shape, strides, is_fp32 in filter(None, layouts[::2] if training_rows else ()):
            sides = shape[:: -1 if strides[0] == 1 else 1]
            arrays = [torch.empty((rows, side), dtype=dtype, device="meta") for side in sides]
            options = Options(out_dtype="fp32" if is_fp32 and not batch_invariant else None)
            fused.prebuild(problem_of(fused.parse_weight_gradient, arrays, options), gpu, False)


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
        yield GRADIENT, into(down.t()), down, sums, None if up is None else sums, activation
    for index, weight in enumerate(
        (first, up, down) if is_shared else (first, up) if activation else (down,)
    ):
        if weight is not None:
            yield linear(weight.t(), None, adds=index > 0)
