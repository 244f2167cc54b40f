"""Routes a model's linear layers through our kernels."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling, is_exporting

from harness.torch import builds, eager
from harness.torch.aten import aten_product
from harness.torch.builds import WAITING
from harness.torch.compiled.claims import note_layer
from harness.torch.eager import product
from harness.torch.functions import traced_product
from harness.torch.listeners import LISTENERS, tell
from harness.torch.switching import ORIGINALS, Forward, Mode, is_accelerated, mode_of, unpickled

_LOCK, _OPEN_BLOCKS, _REPLACED = threading.Lock(), set[object](), dict[Any, Forward]()
_linear, _is_grad_enabled = nn.functional.linear, torch.is_grad_enabled
_any_requires_grad = torch._C._any_requires_grad
_has_function_modes = torch._C._is_torch_function_mode_enabled


def adapter(layer: nn.Module, kind: Any, mode: Mode) -> Forward | None:
    """For `nn.Linear` and transformers' `Conv1D`, unless the layer has a `forward` of its own."""
    if not (base := linear_base(kind)) or kind.forward is not base.forward:
        return None
    if type(layer).forward is base.forward or mode_of(layer) != mode:
        builds.expect(layer, transposed=base is nn.Linear)
    return _forwards()[base]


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
    is_invariant = mode_of(layer).batch_invariant
    if is_dynamo_compiling() or is_exporting():
        note_layer(mode_of(layer).fuse)
        return traced_product(transposed, x, layer.weight, layer.bias, is_invariant)
    # `Module.__getattr__` finds the same two, in a tenth of the whole call's time.
    members = layer.__dict__
    parameters = members["_parameters"]
    is_plain = type(layer) in ORIGINALS and "weight" not in members and "bias" not in members
    if is_plain and "weight" in parameters and "bias" in parameters:
        weight, bias = parameters["weight"], parameters["bias"]
    else:
        weight, bias = layer.weight, layer.bias
        if not (_OPEN_BLOCKS or is_accelerated(layer)):  # a wrapper has kept our bound method
            return aten_product(transposed, x, weight, bias)
    if LISTENERS:
        tell(layer, _obstacle(transposed, x, weight, bias, is_invariant))
    note = partial(builds.note_launch, layer) if WAITING and id(layer) in WAITING else None
    return product(transposed, x, weight, bias, True, note, is_invariant)


def _obstacle(
    transposed: bool, x: Tensor, weight: Tensor, bias: Tensor | None, is_invariant: bool
) -> str | None:
    obstacle = eager.refusal(transposed, x, weight, bias, is_invariant)
    if not (obstacle or is_invariant) and eager.is_too_short(transposed, x, weight):
        return "too short to gain, when it is differentiated or its weight is cast"
    return obstacle


class _Linear:
    _acceleration: Mode

    def forward(self, input: Tensor) -> Tensor:
        """Leaves the commonest product that `is_too_short` to PyTorch, and takes no longer over
        it than `nn.Linear` does. In a training step, each call on the way costs a microsecond."""
        if not is_dynamo_compiling() and type(input) is Tensor and _is_grad_enabled():
            members = self.__dict__
            own = members["_parameters"]
            if (
                type(weight := own.get("weight")) is nn.Parameter
                and not (LISTENERS or _has_function_modes())
                and _any_requires_grad(input, weight)
                and type(self) in ORIGINALS
                and not self._acceleration.batch_invariant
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


def _blank(original: type) -> object:
    """The first release's pickles hold this function's name."""
    return unpickled(original)
