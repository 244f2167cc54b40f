"""Casts as PyTorch's own products get them under autocast."""

import torch
from torch import Tensor

_einsum = torch._C._VariableFunctions.einsum
_UNCHANGED = {1: "a->a", 2: "ab->ab", 3: "abc->abc"}


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Call it with autocast on. A parameter is cast once in a block, for PyTorch and us alike."""
    if tensor.dtype is dtype or tensor.dtype is torch.float64 or not tensor.is_floating_point():
        return tensor
    if tensor.requires_grad and tensor.is_leaf and (equation := _UNCHANGED.get(tensor.ndim)):
        # Python has no handle on autocast's cache. `einsum` takes its operand from there, and
        # with nothing to sum it returns a view of that.
        view = _einsum(equation, (tensor,))
        if view.dtype is dtype:
            return view if view._base is None else view._base
    return tensor.to(dtype)
