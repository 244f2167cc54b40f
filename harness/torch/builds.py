"""Starts the builds that accelerated layers will need, all at once and ahead of their calls."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from harness.ops import linear
from harness.torch import eager
from harness.torch.switching import mode_of

# By `id`, each layer that has not yet been called on a GPU, and whether its weight is transposed.
WAITING: dict[int, tuple["weakref.ref[nn.Module]", bool]] = {}
_Layer = tuple[Tensor, Tensor | None, bool, bool]  # the last is whether it is batch-invariant


def expect(layer: nn.Module, transposed: bool) -> None:
    key = id(layer)
    WAITING[key] = weakref.ref(layer, lambda _: WAITING.pop(key, None)), transposed


def start_forward_builds() -> None:
    """Those that the weights alone settle. An fp32 one waits to learn autocast's type."""
    _start(_on_gpu().values(), None, with_gradients=False)


def note_launch(layer: nn.Module, x: Tensor) -> None:
    """The first call that we serve shows the type, and whether gradients will be wanted."""
    ready = _on_gpu()
    for key in (id(layer), *ready):
        WAITING.pop(key, None)
    _start(ready.values(), eager.autocast_dtype(x), torch.is_grad_enabled())


def _on_gpu() -> dict[int, _Layer]:
    found = {}
    for key, (reference, transposed) in list(WAITING.items()):
        # Not its attributes: reading a parametrised weight computes it, and may change its state.
        layer: Any = reference()
        parameters = getattr(layer, "_parameters", {})
        weight: Any = parameters.get("weight")
        if type(weight) in eager.PLAIN_TYPES and eager.is_on_gpu(weight) and weight.ndim == 2:
            found[key] = weight, parameters.get("bias"), transposed, mode_of(layer).batch_invariant
    return found


def _start(
    layers: Iterable[_Layer],
    autocast: torch.dtype | None,
    with_gradients: bool,
) -> None:
    forward: dict[object, tuple[Any, ...]] = {}
    backward: dict[object, tuple[Any, ...]] = {}
    for weight, bias, transposed, is_invariant in layers:
        dtype = autocast or weight.dtype
        if dtype in eager.DTYPES and weight.layout == torch.strided and weight.numel():
            kind = weight.shape, weight.stride(), weight.device, dtype, transposed, is_invariant
            bias_dtype = None if bias is None else dtype
            forward[kind, bias_dtype] = weight, bias_dtype, transposed, dtype, is_invariant
            backward[kind] = weight, None, not transposed, dtype, is_invariant
    wanted = *forward.values(), *(backward.values() if with_gradients else ())
    for weight, bias_dtype, transposed, dtype, is_invariant in wanted:
        linear.prebuild(weight, bias_dtype, transposed, dtype, batch_invariant=is_invariant)
