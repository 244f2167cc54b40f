"""Gives a module in one of the `FORMATS` our forward. Its own runs whatever we decline."""

import inspect
from functools import cache
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from harness.torch.fusion.operands import is_plain_inference
from harness.torch.invariance import warn_of_loss
from harness.torch.listeners import LISTENERS, tell
from harness.torch.models import wrappers
from harness.torch.models.block_fp8 import FP8_EXPERTS, FP8_LINEAR
from harness.torch.models.compressed_tensors import COMPRESSED_LINEAR, hold_expansion
from harness.torch.models.experts import DENSE_EXPERTS
from harness.torch.models.format import (
    KNOWN,
    PREPARED,
    Format,
    is_on_gpu,
    is_switched,
    prepare,
    prepared_of,
)
from harness.torch.models.int4 import INT4_LINEAR
from harness.torch.models.mxfp4 import MXFP4_BLOCK, MXFP4_EXPERTS
from harness.torch.switching import Forward, Mode

# The first that has a module takes it.
FORMATS: tuple[Format, ...] = (
    FP8_EXPERTS, DENSE_EXPERTS, FP8_LINEAR, MXFP4_EXPERTS, MXFP4_BLOCK, INT4_LINEAR,
    COMPRESSED_LINEAR,
)  # fmt: skip


def format_of(module: nn.Module) -> Format | None:
    forward = vars(wrappers.defining_class(type(module)))["forward"]
    return next((format for format in FORMATS if format.has(module, forward)), None)


def adapter(module: nn.Module, kind: Any, mode: Mode) -> Forward | None:
    if (format := format_of(module)) is None:
        return None
    forward = _forward(format, wrappers.defining_class(kind), mode.batch_invariant)
    KNOWN[module] = format
    wrappers.set_aside(module, format.replaces, forward)
    if format.has_copies and _reloaded not in module._load_state_dict_post_hooks.values():
        module.register_load_state_dict_post_hook(_reloaded)
    return forward


def settle(module: nn.Module, is_on: bool) -> None:
    """After `switch`."""
    hold_expansion(module, is_on)
    if (format := KNOWN.get(module)) is None:
        return
    if is_on and format is format_of(module):
        prepare(module, format)
        return
    del KNOWN[module]
    vars(module).pop(PREPARED, None)
    wrappers.put_back(module)
    hooks = module._load_state_dict_post_hooks
    for key in [key for key, hook in hooks.items() if hook is _reloaded]:
        del hooks[key]


def _reloaded(module: nn.Module, incompatible_keys: object) -> None:
    """A compiled or captured call checks nothing. Pickles hold this function's name."""
    if format := KNOWN.get(module):
        prepare(module, format)


def attempt(format: Format, module: nn.Module, is_invariant: bool, inputs: tuple[Any, ...]) -> Any:
    """The module's result, or None if the call is not ours."""
    prepared = prepared_of(module, format)
    is_usual = prepared and not prepared.obstacle and len(inputs) == format.inputs
    if is_usual and not is_dynamo_compiling() and is_plain_inference():
        out = format.repeat(module, prepared, is_invariant, *inputs)
        if out is not None:
            return out
    x = inputs[0] if inputs and isinstance(inputs[0], Tensor) else None
    if prepared is None:
        why: str | None = "it was not prepared before it was compiled"
    else:
        why = prepared.obstacle or format.obstacle(module, x, is_invariant)
    if not why and (x is None or len(inputs) != format.inputs):
        why = "it was called with other arguments than we take"
    if not is_dynamo_compiling() and LISTENERS:
        tell(module, why)
    if not why:
        return format.run(module, prepared, is_invariant, *inputs)
    if is_invariant and x is not None and is_on_gpu(x):
        warn_of_loss(why)
    return None


@cache
def _forward(format: Format, original: Any, is_invariant: bool) -> Forward:
    names = tuple(inspect.signature(original.forward).parameters)[1:]

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = in_order(names, args, kwargs) if kwargs else args
        if is_switched(self):  # or a wrapper has kept our bound method
            out = attempt(format, self, is_invariant, inputs)
            if out is not None:
                return out
        if format.declines_to_replaced and hasattr(self, wrappers.SET_ASIDE):
            return getattr(self, wrappers.SET_ASIDE)[0](*args, **kwargs)
        return original.forward(self, *args, **kwargs)

    return forward


def in_order(
    names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """All the arguments by position, or none if they cannot be."""
    rest = names[len(args) : len(args) + len(kwargs)]
    if len(rest) != len(kwargs) or not all(name in kwargs for name in rest):
        return ()
    return (*args, *[kwargs[name] for name in rest])
