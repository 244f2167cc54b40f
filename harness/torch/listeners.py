"""How `coverage` hears of each eager call of an accelerated module."""

from collections.abc import Callable

from torch import nn

REACHED = "reached"
# Each takes the module, `REACHED` or the reason why not, and whether the call was part of a fusion.
LISTENERS: list[Callable[[nn.Module, str, bool], None]] = []


def tell(module: nn.Module, obstacle: str | None, is_fused: bool = False) -> None:
    for listener in LISTENERS:
        listener(module, obstacle or REACHED, is_fused)
