"""Routes a model's linear layers through our kernels.

A layer changes its class and nothing else. A `forward` stored on the instance would tie it in a
cycle, which keeps its weights after `del`, and would point its shallow copies at the original.
"""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.nn.utils.parametrize import is_parametrized

from harness.torch import builds, eager
from harness.torch.builds import WAITING
from harness.torch.eager import aten_product, product
from harness.torch.functions import traced_product

Forward = Callable[[Any, Tensor], Tensor]

# Each hears of every eager call: the layer, its input, its weight and its bias.
LISTENERS: list[Callable[[nn.Module, Tensor, Tensor, Tensor | None], None]] = []

_ORIGINALS: dict[type, type] = {}
_LOCK, _OPEN_BLOCKS, _REPLACED = threading.Lock(), set[object](), dict[Any, Forward]()
_linear, _is_grad_enabled = nn.functional.linear, torch.is_grad_enabled
_any_requires_grad = torch._C._any_requires_grad
_has_function_modes = torch._C._is_torch_function_mode_enabled
_SWITCH_OFF = "call `accelerate(model, enabled=False)` first"


def accelerate(model: nn.Module, enabled: bool = True) -> nn.Module:
    """Changes every `nn.Linear` and transformers `Conv1D` in place, and returns `model`.

    `enabled=False` changes them back. A layer with a `forward` of its own is left alone.
    """
    for layer in model.modules():
        if is_accelerated(layer) == enabled or not (base := linear_base(type(layer))):
            continue
        if not enabled:
            _change_class(layer, _restored(type(layer)))
            WAITING.pop(id(layer), None)
        elif type(layer).forward is base.forward:
            # A parametrisation relies on finding its own class on top.
            kind: type = type(layer)
            on_top = is_parametrized(layer)
            _change_class(layer, _rebased(kind, _accelerated) if on_top else _accelerated(kind))
            builds.expect(layer, transposed=base is nn.Linear)
    if enabled:
        builds.start_forward_builds()
    return model


def is_accelerated(layer: nn.Module) -> bool:
    return not _ORIGINALS.keys().isdisjoint(type(layer).__mro__)


def linear_base(kind: type) -> Any:
    return next((base for base in _forwards() if issubclass(kind, base)), None)


@contextmanager
def every_layer_accelerated() -> Iterator[None]:
    """For a caller that has no model to hand. Blocks in several threads may overlap."""
    block = object()
    try:
        with _LOCK:
            _OPEN_BLOCKS.add(block)
            for kind, forward in _forwards().items():
                _REPLACED.setdefault(kind, kind.forward)
                kind.forward = forward
        yield
    finally:
        with _LOCK:
            _OPEN_BLOCKS.discard(block)
            for kind in [] if _OPEN_BLOCKS else list(_REPLACED):
                kind.forward = _REPLACED[kind]
                del _REPLACED[kind]


def _call(layer: Any, transposed: bool, x: Tensor) -> Tensor:
    if is_dynamo_compiling() or is_exporting():
        return traced_product(transposed, x, layer.weight, layer.bias)
    # `Module.__getattr__` finds the same two, in a tenth of the whole call's time.
    members = layer.__dict__
    parameters = members["_parameters"]
    is_plain = type(layer) in _ORIGINALS and "weight" not in members and "bias" not in members
    if is_plain and "weight" in parameters and "bias" in parameters:
        weight, bias = parameters["weight"], parameters["bias"]
    else:
        weight, bias = layer.weight, layer.bias
        if not (_OPEN_BLOCKS or is_accelerated(layer)):  # a wrapper has kept our bound method
            return aten_product(transposed, x, weight, bias)
    if LISTENERS:
        for listener in LISTENERS:
            listener(layer, x, weight, bias)
    if WAITING and id(layer) in WAITING:
        return product(transposed, x, weight, bias, True, partial(builds.note_launch, layer))
    return product(transposed, x, weight, bias, True)


class _Linear:
    def forward(self, input: Tensor) -> Tensor:  # a pickled bound method is found by this name
        """Leaves the commonest product that `is_too_short` to PyTorch, and takes no longer over
        it than `nn.Linear` does. In a training step, each call on the way costs a microsecond."""
        if not is_dynamo_compiling() and type(input) is Tensor and _is_grad_enabled():
            members = self.__dict__
            own = members["_parameters"]
            if (
                type(weight := own.get("weight")) is nn.Parameter
                and not (LISTENERS or _has_function_modes())
                and _any_requires_grad(input, weight)
                and type(self) in _ORIGINALS
                and "bias" in own
                and not ("weight" in members or "bias" in members or weight.is_meta)
                and not ((bias := own["bias"]) is not None and bias.is_meta)
                and not ((n := members["out_features"]) | members["in_features"]) % 8
                and 2 * n * input.numel() < eager.FLOPS_THAT_HIDE_PYTHON
            ):
                return _linear(input, weight, bias)
        return _call(self, True, input)


class _Conv1D:
    def forward(self, x: Tensor) -> Tensor:
        return _call(self, False, x)


def _forwards() -> dict[Any, Forward]:
    forwards: dict[Any, Forward] = {nn.Linear: _Linear.forward}
    # Slow to import, and a model that has a Conv1D has imported it already.
    if transformers := sys.modules.get("transformers.pytorch_utils"):
        forwards[transformers.Conv1D] = _Conv1D.forward
    return forwards


def _change_class(layer: nn.Module, kind: Any) -> None:
    """Hugging Face's hooks keep the bound `forward` on the instance, and call that."""
    earlier = type(layer).forward
    layer.__class__ = kind
    # Dynamo skips a module's guards, its class's too, for as long as its dict is untouched.
    vars(layer)["_changing_class"] = True
    del vars(layer)["_changing_class"]
    for name, value in list(vars(layer).items()):
        if isinstance(value, MethodType) and value.__func__ is earlier and value.__self__ is layer:
            vars(layer)[name] = MethodType(kind.forward, layer)


def _restored(kind: type) -> type:
    if kind in _ORIGINALS:
        return _ORIGINALS[kind]
    return kind if _ORIGINALS.keys().isdisjoint(kind.__mro__) else _rebased(kind, _restored)


def _rebased(kind: type, change: Callable[[type], type]) -> type:
    """For a class made on the fly, as by `weight_norm`. Deep copies share it, so it stays."""
    return type(kind.__name__, tuple(map(change, kind.__bases__)), dict(vars(kind)))


@cache
def _accelerated(original: Any) -> type:
    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return _blank, (original,), self.__getstate__()  # pickle cannot find our class by name

    def set_attribute(self: Any, name: str, value: object) -> None:
        if name == "qconfig":  # quantisation sets it on every module, and then goes by exact type
            warnings.warn(f"quantisation skips accelerated layers: {_SWITCH_OFF}", stacklevel=2)
        original.__setattr__(self, name, value)

    members = {
        "forward": _forwards()[linear_base(original)],
        "__reduce_ex__": reduce,
        "__setattr__": set_attribute,
        "__prepare_scriptable__": _refuse_scripting,
        "__module__": __name__,
    }
    if (later := getattr(original, "cls_to_become", None)) and later.forward is original.forward:
        members["cls_to_become"] = _accelerated(later)  # what a lazy layer's first call makes it
    kind = type(original.__name__, (original,), members)
    _ORIGINALS[kind] = original
    return kind


def _refuse_scripting(layer: nn.Module) -> None:
    raise RuntimeError(f"TorchScript cannot hold an accelerated layer: {_SWITCH_OFF}")


def _blank(original: type) -> object:
    """Pickles hold this function's name."""
    layer: Any = object.__new__(_accelerated(original))
    builds.expect(layer, transposed=issubclass(original, nn.Linear))
    return layer
