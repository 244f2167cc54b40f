"""Spares a layer the cast of a cast, which is three passes over its input in a training step."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from harness.torch.eager import DTYPES, autocast_dtype
from harness.torch.fusion.operands import parameters_of
from harness.torch.fusion.roles import changes_nothing, has_global_hooks

_is_any_autocast_enabled = torch._C._is_any_autocast_enabled

Noted = tuple[Tensor, int] | None  # a 16-bit tensor, and its version


class RoundTripSite:
    @staticmethod
    def note(x: Any) -> Noted:
        """Before the first cast."""
        if not (_is_any_autocast_enabled() and type(x) is Tensor and x.grad_fn is not None):
            return None
        return (x, x._version) if x.dtype in DTYPES else None

    def __call__(self, noted: Noted, wide: Any, layer: Any, dropout: Any) -> bool:
        """Whether the layer may take the noted tensor in place of `dropout(wide)`."""
        if noted is None or type(wide) is not Tensor or wide.dtype is not torch.float32:
            return False
        (narrow, version), node = noted, wide.grad_fn
        if node is None or node.name() != "ToCopyBackward0" or wide._version:
            return False
        if (
            node.next_functions[0] != (narrow.grad_fn, narrow.output_nr)
            or narrow._version != version
        ):
            return False
        if autocast_dtype(wide) is not narrow.dtype or wide.device != narrow.device:
            return False
        is_idle = dropout is None or changes_nothing(dropout)
        return is_idle and not has_global_hooks() and parameters_of([layer]) is not None

    def expected(self, block: nn.Module) -> Iterator[Any]:
        return iter(())
