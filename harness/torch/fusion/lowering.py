"""Autocast's copy of a weight, with no node in the graph.

A fused block writes the fp32 gradient itself, which saves a kernel and a pass over the weight.
"""

import weakref
from collections.abc import Callable

import torch
from torch import Tensor

from harness.torch.autocast import cast


class _Copies(dict[int, tuple[Tensor, Tensor]]):
    """By a weight's `id`: the weight, so that the `id` stays its own, and its copy."""


_MARKS: dict[tuple[torch.device, torch.dtype], Tensor] = {}
_CURRENT: dict[torch.dtype, Callable[[], _Copies | None]] = {}


def lowered(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Call it with autocast on. As in PyTorch, a trained weight is copied once in a block."""
    is_cached = weight.requires_grad and torch.is_autocast_cache_enabled()
    if not is_cached or torch.is_inference_mode_enabled():  # whose tensors autograd cannot save
        return weight.detach().to(dtype)
    copies = _CURRENT[dtype]() if dtype in _CURRENT else None
    if copies is None:
        copies = _begin(weight.device, dtype)
    if (key := id(weight)) not in copies:
        copies[key] = weight, weight.detach().to(dtype)
    return copies[key][1]


def _begin(device: torch.device, dtype: torch.dtype) -> _Copies:
    """They hang on a tensor that only autocast's cache holds, and so go when that is cleared."""
    if (device, dtype) not in _MARKS:
        _MARKS[device, dtype] = torch.empty(
            1, device=device, dtype=torch.float32, requires_grad=True
        )
    copies = vars(cast(_MARKS[device, dtype], dtype))["copies"] = _Copies()
    _CURRENT[dtype] = weakref.ref(copies)
    return copies
