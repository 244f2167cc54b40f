"""Tells which of our activations a function or a module computes, by running it."""

import dis
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from harness.torch.twins.reference import ACTIVATIONS

_ATEN = torch.ops.aten
_ELEMENTWISE = (_ATEN.detach, _ATEN.alias, _ATEN.relu_, _ATEN.silu_, _ATEN.gelu)  # with no tag
_USUAL = set(vars(nn.Module())) - {"training"}
# The two forms of GELU are 5e-4 apart, and a formula's constants may have only seven digits.
_TOLERANCE = 1e-6
_STORES = ("STORE_ATTR", "STORE_SUBSCR", "DELETE_ATTR", "DELETE_SUBSCR")
# What each was found to be and, for a module, how many attributes it had and which settings.
_KNOWN: WeakKeyDictionary[Any, tuple[str | None, int, list[Any]]] = WeakKeyDictionary()


def activation_of(function: Any) -> str | None:
    """None unless it is elementwise, holds no tensor, and has the same values and slopes."""
    state = function.__dict__ if isinstance(function, nn.Module) else {}
    try:
        name, count, settings = _KNOWN[function]
        for key, earlier in settings:
            if _unbound(state.get(key)) is not earlier:
                break
        else:
            if count == len(state):
                return name
    except KeyError:
        pass
    except TypeError:  # no function at all
        return None
    if not _is_self_contained(function):
        return None
    name = identify(function.forward if state else function)
    settings = [(key, _unbound(x)) for key, x in state.items() if key not in _USUAL]
    _KNOWN[function] = name, len(state), settings
    return name


def _unbound(value: Any) -> Any:
    """A method would keep its module alive."""
    return value.__func__ if type(value) is MethodType else value


def _is_self_contained(value: Any, within: tuple[Any, ...] = ()) -> bool:
    """Whether it reaches only numbers and PyTorch's functions, so that calling it has no effect."""
    if any(value is outer for outer in within) or isinstance(value, Number | str | None):
        return True
    if isinstance(value, nn.Module):
        if value._parameters or value._buffers or value._modules:
            return False
        parts = [type(value).forward, *(x for name, x in vars(value).items() if name not in _USUAL)]
        # What it finds on its class could be anything, and could change unseen.
        codes = (getattr(_unbound(part), "__code__", None) for part in parts)
        if any(hasattr(type(value), name) for code in codes if code for name in code.co_names):
            return False
    elif isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType):
        parts = [value.__func__, value.__self__]
    elif (_home(value) or "").split(".")[0] in ("torch", "math"):
        return True
    elif isinstance(value, FunctionType) and not value.__closure__:
        instructions = [*dis.get_instructions(value)]
        if any(x.opname in _STORES for x in instructions):
            return False
        loads = (x.argval for x in instructions if x.opname.endswith("_GLOBAL"))
        parts = [value.__globals__.get(name, ...) for name in loads]
    else:
        return False
    return all(_is_self_contained(part, (*within, value)) for part in parts)


def _home(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__
    return value.__module__ if isinstance(value, FunctionType | BuiltinFunctionType) else None


class _OnlyElementwise(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.pointwise not in op.tags and op.overloadpacket not in _ELEMENTWISE:
            raise ValueError(f"{op} is not elementwise")
        return op(*args, **kwargs or {})


def identify(function: Callable[[Tensor], Tensor]) -> str | None:
    with (
        suppress(Exception),  # whatever it raises, it is no activation
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x),  # not a checkpoint's
    ):
        # Out to where a clamp would show.
        sizes = torch.cat([torch.linspace(0.01, 12, 400), torch.logspace(1, 9, 33)]).double()
        x = torch.cat([sizes, -sizes]).requires_grad_()
        copy = x.clone()  # it may work in place
        with _OnlyElementwise():
            y = function(copy)
        found = _with_slopes(y, x)
        for name, ours in ACTIVATIONS.items():
            if name and torch.allclose(found, _with_slopes(ours(x), x), _TOLERANCE, _TOLERANCE):
                return name
    return None


def _with_slopes(y: Tensor, x: Tensor) -> Tensor:
    return torch.stack([y, *torch.autograd.grad(y.sum(), x)])
