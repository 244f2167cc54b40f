"""A `forward` on the instance hides the class's. These let ours be reached, and undo that."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from harness.torch.switching import ORIGINALS

# In a module's dict. It holds the method in a tuple, where `switch` does not rebind it.
SET_ASIDE = "_gemm_staircase_forward"
_PLACES = ("_old_forward", "forward")  # a `device_map` moves the second to the first


def defining_class(kind: type) -> Any:
    """Of the `forward` that it has without us."""
    return next(own for own in kind.__mro__ if "forward" in vars(own) and own not in ORIGINALS)


def set_aside(module: nn.Module, replaces: Callable[[Any], bool], ours: Callable[..., Any]) -> None:
    members = vars(module)
    for name in _PLACES:
        if isinstance(method := members.get(name), MethodType) and replaces(method):
            members[SET_ASIDE] = (members.pop(name),)
            if name != "forward":
                members[name] = MethodType(ours, module)


def put_back(module: nn.Module) -> None:
    members = vars(module)
    if own := members.pop(SET_ASIDE, None):
        members[_PLACES[0] if _PLACES[0] in members else _PLACES[1]] = own[0]


def rebind(module: nn.Module, earlier: object) -> None:
    """transformers' tensor and expert parallelism keep the bound `forward` in a closure."""
    for cell in _cells_with_methods(module):
        if cell.cell_contents.__func__ is earlier:
            cell.cell_contents = MethodType(type(module).forward, module)


def is_hidden(module: nn.Module) -> bool:
    """Whether the instance has a `forward` that has not kept the class's, to call it."""
    kept = [value for value in vars(module).values() if isinstance(value, MethodType)]
    kept += (cell.cell_contents for cell in _cells_with_methods(module))
    return "forward" in vars(module) and MethodType(type(module).forward, module) not in kept


def _cells_with_methods(module: nn.Module) -> Iterator[CellType]:
    for name in _PLACES:
        wrapper = vars(module).get(name)
        for cell in (isinstance(wrapper, FunctionType) and wrapper.__closure__) or ():
            with suppress(ValueError):  # an empty one
                if (
                    isinstance(method := cell.cell_contents, MethodType)
                    and method.__self__ is module
                ):
                    yield cell
