"""An eager call: straight to the launcher if nothing else has a say in it, or else to PyTorch.

The launch takes about 7 us, so every line on the way counts. That is why PyTorch's private
functions are bound here by name, and why the shapes are left for the launcher to check.
"""

import warnings
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from harness.ops.linear import INVARIANT, LINEAR, MATMUL, PLAIN
from harness.spec.errors import InputError
from harness.torch import sharded, tf32
from harness.torch.aten import aten_gemm as aten_gemm
from harness.torch.aten import aten_product as aten_product
from harness.torch.aten import has_our_shapes as has_our_shapes
from harness.torch.aten import require_data as require_data
from harness.torch.autocast import cast
from harness.torch.gradients import Product, differentiated, rows, unwritten
from harness.torch.invariance import warn_of_loss

DTYPES = (torch.bfloat16, torch.float16)  # fp32 is ours only as tf32
PLAIN_TYPES = (Tensor, torch.nn.Parameter)  # a sharded or quantised subclass has its own ops
FLOPS_THAT_HIDE_PYTHON = 1e11

_STRIDED, _FP32 = torch.strided, torch.float32
is_on_gpu = attrgetter("is_cuda")
_is_grad_enabled = torch.is_grad_enabled
_any_requires_grad = torch._C._any_requires_grad
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_has_function_modes = torch._C._is_torch_function_mode_enabled
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_transforms = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing
_unsafe_view = torch.ops.aten._unsafe_view.default  # which autograd does not take for a view
_OPS = torch.ops.gemm_staircase  # which ops.py fills
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks


class StandIn(TorchDispatchMode):
    """A mode that is shown each launch, on any device, as one ATen call in its place."""


def launch(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None = None,
    batch_invariant: bool = False,
) -> Tensor:  # fmt: skip
    options = INVARIANT if batch_invariant else PLAIN
    return (LINEAR if transposed else MATMUL).run((x, weight, out, None, bias), options)


def product(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None,
    is_layer: bool = False, before_launch: Callable[[Tensor], None] | None = None,
    batch_invariant: bool = False,
) -> Tensor:  # fmt: skip
    """A layer's call gets whoever is faster. One of our functions gets us wherever it can."""
    if _has_function_modes():
        if not _modes_only_set_a_device() or _unusual_tensors(x, weight, bias):
            return _unwrapped(transposed, x, weight, bias, is_layer, before_launch, batch_invariant)
        with torch._C.DisableTorchFunction():  # the mode would hear of each attribute that we read
            return product(transposed, x, weight, bias, is_layer, before_launch, batch_invariant)
    if type(x) not in PLAIN_TYPES or type(weight) not in PLAIN_TYPES or _is_tracing():
        return _unwrapped(transposed, x, weight, bias, is_layer, before_launch, batch_invariant)
    if is_layer and not batch_invariant and is_too_short(transposed, x, weight):
        require_data(x, weight, bias)
        return aten_product(transposed, x, weight, bias)
    if _unusual_tensors(x, weight, bias) or is_transformed():
        return _declined(transposed, x, weight, bias, batch_invariant)
    run: Callable[..., Tensor] = launch
    if _count_dispatch_modes():
        if not _can_stand_in(transposed, x, weight, bias):
            return _declined(transposed, x, weight, bias, batch_invariant)
        run = aten_gemm
    elif not is_on_gpu(x):
        return _declined(transposed, x, weight, bias, batch_invariant)
    if _is_any_autocast_enabled() and (dtype := autocast_dtype(x)):
        x, weight = cast(x, dtype), cast(weight, dtype)
        bias = bias if bias is None else cast(bias, dtype)
    dtype = x.dtype
    is_ours = dtype in DTYPES
    if dtype is _FP32 and not batch_invariant and tf32.suits(transposed, x, weight):
        is_ours, run = True, tf32.launch if run is launch else run
    if is_ours and weight.dtype is dtype and (bias is None or bias.dtype is dtype):
        if before_launch and run is launch:
            before_launch(x)
        gradients = _GRADIENTS
        if batch_invariant and run is launch:
            run, gradients = _launch_invariant, _INVARIANT_GRADIENTS
        if not x.is_contiguous():
            x = rows(x).view(x.shape)  # copies only if the leading dimensions do not merge
        try:
            if not (_is_grad_enabled() and _any_requires_grad(x, weight, bias)):
                return run(transposed, x, weight, bias)
            if _saved_tensor_hooks(False) is None:
                return differentiated((run, *gradients), transposed, x, weight, bias)
            if has_our_shapes(transposed, x, weight, bias):
                return _saved_as_pytorch_does(run, gradients, transposed, x, weight, bias)
        except (InputError, TypeError):  # nothing was launched; PyTorch has its own words for why
            pass
    return _declined(transposed, x, weight, bias, batch_invariant)


_launch_invariant = partial(launch, batch_invariant=True)
# A weight's gradient sums over the batch, so it has no invariance to keep.
_GRADIENTS: tuple[Product, ...] = (product,)
_INVARIANT_GRADIENTS = partial(product, batch_invariant=True), product


def is_too_short(transposed: bool, x: Tensor, weight: Tensor) -> bool:
    """Differentiating, or casting a trained weight, takes tens of microseconds longer from Python.

    A long product hides that, and an unaligned one gains far more.
    """
    is_differentiated = _is_grad_enabled() and _any_requires_grad(x, weight)
    if not (is_differentiated or (weight.dtype is _FP32 and weight.requires_grad)):
        return False
    if not (is_differentiated or _is_any_autocast_enabled()) and tf32.is_allowed():
        return False  # nothing is cast
    if weight.is_nested or len(sides := weight.shape) != 2 or (sides[0] | sides[1]) % 8:
        return False
    return 2 * x.numel() * sides[not transposed] < FLOPS_THAT_HIDE_PYTHON


def _saved_as_pytorch_does(
    run: Callable[..., Tensor], gradients: tuple[Product, ...], transposed: bool, x: Tensor,
    weight: Tensor, bias: Tensor | None,
) -> Tensor:  # fmt: skip
    """As matrices, and before multiplying: a checkpoint stops recomputing at its last save."""
    a, b = rows(x), weight.t() if transposed else weight
    out = differentiated((unwritten, *gradients), False, a, b, bias)
    with torch.no_grad():
        run(False, a, b, bias, out)
    return out if x.ndim == 2 else _unsafe_view(out, (*x.shape[:-1], b.shape[1]))


def _unwrapped(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> Tensor:
    """`product` again, on the plain tensors that `torch.distributed` has wrapped, if it has."""
    if sharded.is_pending(x) or sharded.is_pending(weight):
        return product(transposed, sharded.arrived(x), sharded.arrived(weight), bias, *options)
    if placements := sharded.placements_of(transposed, x, weight, bias):
        is_recorded = _count_dispatch_modes() and _can_stand_in(transposed, x, weight, bias)
        if is_recorded or not refusal(transposed, x, weight, bias, options[-1]):
            return sharded.product(product, placements, transposed, x, weight, bias, *options)
    return _declined(transposed, x, weight, bias, options[-1])


def _declined(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, batch_invariant: bool
) -> Tensor:
    if type(x) in PLAIN_TYPES:  # not a proxy, whose device is unknown
        require_data(x, weight, bias)
    if batch_invariant and isinstance(x, Tensor) and is_on_gpu(x):
        why = refusal(transposed, x, weight, bias, batch_invariant)
        if not why and has_our_shapes(transposed, x, weight, bias):  # fp32, or under a mode
            op = _OPS.linear if transposed else _OPS.matmul
            return op.default(x, weight, bias, batch_invariant=True)
        warn_of_loss(why or "its weight is not one matrix")
    if _is_tracing():
        warnings.warn("a TorchScript trace holds PyTorch's GEMMs, not ours", stacklevel=2)
    return aten_product(transposed, x, weight, bias)


def refusal(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, batch_invariant: bool = False
) -> str | None:
    """Why `product` would give this call to PyTorch now, however long it were."""
    if x is weight or sharded.placements_of(transposed, x, weight, bias) or sharded.is_pending(x):
        x, weight, bias = map(sharded.shard_of, (x, weight, bias))
    if unusual := _unusual_tensors(x, weight, bias):
        return unusual
    if _is_tracing() or is_transformed():
        return "under a trace, `torch.func` or forward-mode differentiation"
    if not batch_invariant and (_count_dispatch_modes() or not _modes_only_set_a_device()):
        return "under a mode, such as `FlopCounterMode` or selective checkpointing"
    if not is_on_gpu(x):
        return f"on the {x.device.type} device"
    dtypes = {t.dtype for t in (x, weight, bias) if t is not None}
    if dtypes <= {*DTYPES, torch.float32} and (dtype := autocast_dtype(x)):
        dtypes = {dtype}
    if len(dtypes) == 1 and (dtypes <= set(DTYPES) or (batch_invariant and _FP32 in dtypes)):
        return None
    names = " with ".join(sorted(str(dtype).removeprefix("torch.") for dtype in dtypes))
    if names != "float32":
        return names
    if not tf32.is_allowed():
        return "fp32 outside autocast, and tf32 is not allowed"
    return None if tf32.suits(transposed, x, weight) else "tf32, but K is not contiguous"


def _unusual_tensors(x: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    if type(x) not in PLAIN_TYPES or type(weight) not in PLAIN_TYPES:
        return "a tensor subclass, such as a sharded or quantised one"
    if x.layout is not _STRIDED or weight.layout is not _STRIDED or x.is_nested:
        return "a sparse or nested tensor"
    if bias is not None and (type(bias) not in PLAIN_TYPES or bias.ndim != 1):
        return "a bias that is not a plain vector"
    return None


def _can_stand_in(transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    if not all(isinstance(mode, StandIn) for mode in _get_current_dispatch_mode_stack()):
        return False
    return x.device == weight.device and has_our_shapes(transposed, x, weight, bias)


def is_transformed() -> bool:
    """By forward-mode differentiation or `torch.func`, whose rules only PyTorch's ops have."""
    return forward_ad._current_level >= 0 or _has_transforms()


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    device = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _modes_only_set_a_device() -> bool:
    """As `torch.set_default_device` does, which changes nothing about a product."""
    return all(type(mode) is DeviceContext for mode in _get_current_function_mode_stack())
