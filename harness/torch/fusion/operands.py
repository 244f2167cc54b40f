"""From a block's layers and a call's tensors to what the fused kernels take, or to None."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.torch.autocast import cast
from harness.torch.eager import DTYPES, PLAIN_TYPES, autocast_dtype
from harness.torch.fusion.lowering import lowered
from harness.torch.fusion.roles import GLOBAL_HOOKS, has_global_hooks, is_plain_layer, is_unwatched
from harness.torch.fusion.routes import Route, route_for
from harness.torch.listeners import LISTENERS
from harness.torch.switching import ORIGINALS, mode_of

_FP32, _STRIDED, _is_grad_enabled = torch.float32, torch.strided, torch.is_grad_enabled
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_modes = torch._C._is_torch_function_mode_enabled
_has_transforms, _is_tracing = torch._C._are_functorch_transforms_active, torch._C._is_tracing
IS_LINEAR: dict[type, bool | None] = {}  # by class: false for `Conv1D`, None if it must not fuse


class Operands(NamedTuple):
    route: Route
    x: Tensor
    layers: list[Any]  # these two are as in products.py
    masters: list[Any]


def parameters_of(layers: list[Any]) -> list[Any] | None:
    """Each layer's weight and bias, as it holds them. None if any is not a plain layer of ours."""
    found: list[Any] = []
    for layer in layers:
        if (kind := type(layer)) not in IS_LINEAR:
            fuses = kind in ORIGINALS and is_plain_layer(kind) and mode_of(layer).fuse
            IS_LINEAR[kind] = issubclass(kind, nn.Linear) if fuses else None
        if IS_LINEAR[kind] is None or not is_unwatched(members := layer.__dict__):
            return None
        own = members["_parameters"]
        weight, bias = own.get("weight"), own.get("bias", 0)
        if type(weight) not in PLAIN_TYPES or not (bias is None or type(bias) in PLAIN_TYPES):
            return None
        if "weight" in members or "bias" in members:
            return None
        found += weight, bias
    return found


def by_rows(layers: list[Any], tensors: list[Any]) -> list[Any]:
    """With every weight as `[N,K]`."""
    for index, layer in enumerate(layers):
        if not IS_LINEAR[type(layer)]:
            tensors = tensors.copy()
            tensors[2 * index] = tensors[2 * index].t()
    return tensors


def is_plain_inference() -> bool:
    """Then a call that the launcher remembers has been through `operands_of` before."""
    return not (
        _is_grad_enabled()
        or _is_any_autocast_enabled()
        or _count_dispatch_modes()
        or _has_function_modes()
        or _has_transforms()
        or _is_tracing()
        or LISTENERS
        or any(GLOBAL_HOOKS)
    )


def operands_of(layers: list[Any], found: list[Any], x: Any, residual: Any) -> Operands | None:
    if not _is_plain(x) or not (x.ndim and x.numel()) or has_global_hooks():
        return None
    dtype, autocast = x.dtype, _is_any_autocast_enabled() and autocast_dtype(x)
    if autocast and (dtype is _FP32 or dtype in DTYPES):
        dtype = autocast
    is_invariant = layers[0]._acceleration.batch_invariant
    if dtype not in DTYPES or (route := route_for(x, is_invariant)) is None:
        return None
    if residual is not None:
        # Whether it broadcasts, or is contiguous, can change with the size of the batch.
        if is_invariant or not _is_plain(residual) or residual.dtype is not dtype:
            return None
        shape = *x.shape[:-1], found[-2].shape[not IS_LINEAR[type(layers[-1])]]
        if residual.shape != shape or not residual.is_contiguous():
            return None
    taken, masters = found.copy(), found.copy()
    keeps_masters = route.launches and not is_invariant
    for index, tensor in enumerate(found):
        if tensor is None or (tensor.dtype is dtype and tensor.layout is _STRIDED):
            continue
        if not autocast or tensor.dtype not in (_FP32, *DTYPES) or tensor.layout is not _STRIDED:
            return None
        if not (keeps_masters and tensor.dtype is _FP32 and tensor.is_leaf):
            taken[index] = masters[index] = cast(tensor, dtype)
        elif index % 2 == 0:  # the kernels read a bias in fp32
            taken[index] = lowered(tensor, dtype)
    x = (cast(x, dtype) if autocast else x).contiguous()
    taken = by_rows(layers, taken)
    return Operands(route, x, taken, by_rows(layers, masters) if autocast else taken)


def _is_plain(x: Any) -> bool:
    return type(x) in PLAIN_TYPES and x.layout is _STRIDED and not x.is_nested
