"""Gives a module another `forward`, by changing its class and nothing else.

A `forward` stored on the instance would tie it in a cycle, which keeps its weights after `del`, and
would point its shallow copies at the original.
"""

import warnings
from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import Any, NamedTuple

from torch import nn


class Mode(NamedTuple):
    """`accelerate`'s options."""

    fuse: bool = True
    batch_invariant: bool = False


Forward = Callable[..., Any]  # named `forward`: a pickled bound method is found by its name
# Our forward for a module, given the class that it has without us. The same case must get the same
# function, since each makes a class.
Adapter = Callable[[nn.Module, Any, Mode], Forward | None]

ADAPTERS: list[Adapter] = []  # the first to answer has the module
ORIGINALS: dict[type, type] = {}  # by our subclass of each
DEFAULT = Mode()
# A parametrisation, `fully_shard` and `replicate` each rely on finding their own class on top.
_ADDERS = (
    "torch.nn.utils.parametrize",
    "torch.distributed.fsdp._fully",
    "torch.distributed._composable.replicate",
)
_SWITCH_OFF = "call `accelerate(model, enabled=False)` first"


def is_accelerated(module: nn.Module) -> bool:
    return not ORIGINALS.keys().isdisjoint(type(module).__mro__)


def mode_of(module: nn.Module) -> Mode:
    return getattr(type(module), "_acceleration", DEFAULT)


def switch(module: nn.Module, mode: Mode | None) -> bool:
    """None switches it off. Returns whether anything changed."""
    plain = _restored(type(module))
    forwards = (adapter(module, plain, mode) for adapter in ADAPTERS) if mode else ()
    if (forward := next(filter(None, forwards), None)) is None:
        kind = plain
    elif type(module).forward is forward and mode_of(module) == mode:
        return False
    else:
        kind = _beneath_additions(plain, lambda base: _accelerated(base, forward, mode))
    if kind is type(module):
        return False
    _change_class(module, kind)
    return True


def _change_class(module: nn.Module, kind: Any) -> None:
    """Hugging Face's hooks keep the bound `forward` on the instance, and call that."""
    earlier = type(module).forward
    module.__class__ = kind
    # Dynamo skips a module's guards, its class's too, for as long as its dict is untouched.
    vars(module)["_changing_class"] = True
    del vars(module)["_changing_class"]
    for name, value in list(vars(module).items()):
        if isinstance(value, MethodType) and value.__func__ is earlier and value.__self__ is module:
            vars(module)[name] = MethodType(kind.forward, module)


def _restored(kind: type) -> type:
    if kind in ORIGINALS:
        return ORIGINALS[kind]
    return kind if ORIGINALS.keys().isdisjoint(kind.__mro__) else _rebased(kind, _restored)


def _beneath_additions(kind: type, change: Callable[[type], type]) -> type:
    if not issubclass(kind, nn.Module):
        return kind
    if kind.__module__.startswith(_ADDERS):
        return _rebased(kind, lambda base: _beneath_additions(base, change))
    return change(kind)


def _rebased(kind: type, change: Callable[[type], type]) -> type:
    """For a class made on the fly, as by `weight_norm`. Deep copies share it, so it stays."""
    return type(kind.__name__, tuple(map(change, kind.__bases__)), dict(vars(kind)))


@cache
def _accelerated(original: Any, forward: Forward, mode: Mode) -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return unpickled, (original, *mode), self.__getstate__()  # our class has no name to find

    def set_attribute(self: Any, name: str, value: object) -> None:
        if name == "qconfig":  # quantisation sets it on every module, and then goes by exact type
            warnings.warn(f"quantisation skips accelerated layers: {_SWITCH_OFF}", stacklevel=2)
        original.__setattr__(self, name, value)

    members = {
        "forward": forward,
        "_acceleration": mode,
        "__reduce_ex__": reduce,
        "__setattr__": set_attribute,
        "__prepare_scriptable__": _refuse_scripting,
        "__module__": __name__,
    }
    if (later := getattr(original, "cls_to_become", None)) and later.forward is original.forward:
        members["cls_to_become"] = _accelerated(later, forward, mode)  # a lazy layer's next class
    kind = type(original.__name__, (original,), members)
    ORIGINALS[kind] = original
    return kind


def _refuse_scripting(module: nn.Module) -> None:
    raise RuntimeError(f"TorchScript cannot hold an accelerated layer: {_SWITCH_OFF}")


def unpickled(original: type, *mode: bool) -> object:
    """Pickles hold this function's name."""
    return object.__new__(_awaiting_state(original, Mode(*mode)))


@cache
def _awaiting_state(original: Any, mode: Mode) -> type:
    """An adapter looks at the module's children, which arrive with its state."""

    def set_state(self: Any, state: Any) -> None:
        original.__setstate__(self, state)
        switch(self, mode)

    kind = type(original.__name__, (original,), {"__setstate__": set_state})
    ORIGINALS[kind] = original
    return kind
