"""Who computes a fused block's parts: the launcher, the registered ops, or separate products."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from harness.torch import eager, ops
from harness.torch.fusion import gradients
from harness.torch.fusion.kernels import GRADIENT, LINEAR, SAVING, SHARED
from harness.torch.gradients import Product

_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_has_function_modes = torch._C._is_torch_function_mode_enabled
saved_tensor_hooks = partial(torch._C._autograd._top_saved_tensors_default_hooks, False)


class Route(NamedTuple):
    """The first four take what the ops in kernels.py do."""

    linear: Callable[..., Tensor]
    saving: Callable[..., tuple[Tensor, Tensor]]
    gradient: Callable[..., list[Tensor]]
    shared: Callable[..., list[Tensor]]
    of_input: Callable[[Tensor, Tensor, Tensor | None, float], Tensor]  # as in gradients.py
    of_weight: Callable[[Tensor, Tensor, float, bool], Tensor]
    launches: bool
    batch_invariant: bool

    def for_backward(self) -> "Route":
        """A second derivative needs separate products, and a mode must not be passed by."""
        if torch.is_grad_enabled():
            return UNFUSED[self.batch_invariant]
        return _watched(self.batch_invariant) if self.launches and _is_watched() else self


_KERNELS = LINEAR, SAVING, GRADIENT, SHARED


def _with_mode(function: Callable[..., Any], is_invariant: bool) -> Callable[..., Any]:
    return partial(function, batch_invariant=True) if is_invariant else function


def _launches(is_invariant: bool) -> Route:
    parts = (_with_mode(kernel.launch, is_invariant) for kernel in _KERNELS)
    of_input = partial(gradients.launch_of_input, is_invariant)
    return Route._make((*parts, of_input, gradients.launch_of_weight, True, is_invariant))


def _indirect(parts: list[Any], product: Product, is_invariant: bool) -> Route:
    of_input = partial(gradients.of_input, parts[0], product)
    return Route._make((*parts, of_input, gradients.of_weight, False, is_invariant))


def _ops(is_invariant: bool) -> Route:
    """An eager product leaves a tracer's tensors to PyTorch, whose bits depend on the batch."""
    product = _with_mode(ops.product if is_invariant else eager.product, is_invariant)
    return _indirect([_with_mode(x.op, is_invariant) for x in _KERNELS], product, is_invariant)


def _unfused(is_invariant: bool) -> Route:
    product = _with_mode(eager.product, is_invariant)
    return _indirect([partial(type(x).unfused, product) for x in _KERNELS], product, is_invariant)


# By whether they are batch-invariant.
LAUNCHES, OPS, UNFUSED = ((make(False), make(True)) for make in (_launches, _ops, _unfused))


def route_for(x: Tensor, batch_invariant: bool) -> Route | None:
    """Of an eager call. None leaves it to the block's own code."""
    if eager.is_transformed() or torch._C._is_tracing():
        return None
    if not _is_watched():
        return LAUNCHES[batch_invariant] if is_on_hopper(x) else None
    route = _watched(batch_invariant)
    if _is_recorded():
        return route
    # A checkpoint may run a block once under a mode and once not, and must be given the same saves.
    is_needed = batch_invariant or saved_tensor_hooks() is not None
    return route if is_needed and is_on_hopper(x) else None


def _is_watched() -> bool:
    if _count_dispatch_modes():
        return True
    return _has_function_modes() and not eager._modes_only_set_a_device()


def _is_recorded() -> bool:
    modes = _get_current_dispatch_mode_stack()
    return bool(modes) and all(isinstance(mode, eager.StandIn) for mode in modes)


def _watched(batch_invariant: bool) -> Route:
    return (OPS if batch_invariant or _is_recorded() else UNFUSED)[batch_invariant]


_HOPPERS: dict[int, bool] = {-1: True}  # by GPU. Elsewhere a fused epilogue is a second kernel.


def is_on_hopper(x: Tensor) -> bool:
    if not eager.is_on_gpu(x):
        return False
    if (gpu := x.get_device()) not in _HOPPERS:
        _HOPPERS[gpu] = torch.cuda.get_device_capability(gpu) == (9, 0)
    return _HOPPERS[gpu]
