"""What a rewritten `forward` calls. Each site gives None, having changed nothing, if it declines.

The source was matched once. All that can change between calls is checked here on each: which
modules the members are, their hooks and their state, and the tensors.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from harness.spec.errors import InputError
from harness.torch.autocast import cast
from harness.torch.eager import DTYPES, PLAIN_TYPES, autocast_dtype
from harness.torch.fusion import ahead, products
from harness.torch.fusion.activations import activation_of
from harness.torch.fusion.roles import (
    changes_nothing,
    has_global_hooks,
    is_plain_layer,
    is_unwatched,
)
from harness.torch.fusion.routes import Route, route_for
from harness.torch.listeners import LISTENERS, tell
from harness.torch.switching import ORIGINALS, mode_of

_FP32, _STRIDED = torch.float32, torch.strided
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_IS_LINEAR: dict[type, bool | None] = {}  # by class: false for `Conv1D`, None if it must not fuse


def _tensors_of(layers: Iterable[Any]) -> list[Any] | None:
    """Each layer's weight, its bias and whether it is `nn.Linear`. None if any must not fuse."""
    tensors: list[Any] = []
    for layer in layers:
        if (kind := type(layer)) not in _IS_LINEAR:
            fuses = kind in ORIGINALS and is_plain_layer(kind) and mode_of(layer).fuse
            _IS_LINEAR[kind] = issubclass(kind, nn.Linear) if fuses else None
        if (is_linear := _IS_LINEAR[kind]) is None or not is_unwatched(members := layer.__dict__):
            return None
        own = members["_parameters"]
        weight, bias = own.get("weight"), own.get("bias", 0)
        if type(weight) not in PLAIN_TYPES or not (bias is None or type(bias) in PLAIN_TYPES):
            return None
        if "weight" in members or "bias" in members or weight.layout is not _STRIDED:
            return None
        tensors += weight, bias, is_linear
    return tensors


def _prepared(
    block: nn.Module, layers: list[Any], x: Any, residual: Any = None
) -> tuple[Route, list[Any]] | None:
    """The route, and then `x` and the layers' tensors as the kernels take them."""
    if type(x) not in PLAIN_TYPES or x.layout is not _STRIDED or x.is_nested or has_global_hooks():
        return None
    dtype, autocast = x.dtype, _is_any_autocast_enabled() and autocast_dtype(x)
    if autocast and (dtype is _FP32 or dtype in DTYPES):
        dtype = autocast
    if dtype not in DTYPES or not (x.ndim and x.numel()) or not (found := _tensors_of(layers)):
        return None
    if residual is not None:
        if type(residual) not in PLAIN_TYPES or residual.dtype is not dtype:
            return None
        columns = found[-3].shape[not found[-1]]
        if residual.is_nested or residual.shape != (*x.shape[:-1], columns):
            return None
        if residual.layout is not _STRIDED or not residual.is_contiguous():
            return None
    if (route := route_for(x, layers[0]._acceleration.batch_invariant)) is None:
        return None
    if ahead.WAITING and id(block) in ahead.WAITING and route.launches:
        ahead.note_launch(block, x, dtype)
    tensors = [(cast(x, dtype) if autocast else x).contiguous()]
    for at in range(0, len(found), 3):
        weight, bias, is_linear = found[at : at + 3]
        if autocast:
            weight, bias = cast(weight, dtype), bias if bias is None else cast(bias, dtype)
        if weight.dtype is not dtype or (bias is not None and bias.dtype is not dtype):
            return None
        tensors += weight if is_linear else weight.t(), bias
    return route, tensors


def _tell(layers: list[Any], route: Route) -> None:
    for layer in layers:
        tell(layer, None if route.launches or route.batch_invariant else "under a mode", True)


@dataclass(frozen=True)
class Mlp:
    """Each is the name of one of the block's members, apart from the activation's."""

    gate: str | None
    up: str | None
    gate_half: int | None
    activation: str | None
    activation_member: str | None
    down: str | None
    identities: tuple[str, ...]
    adds: bool

    def __post_init__(self) -> None:
        apart = self.up if self.gate_half is None else None
        vars(self)["_names"] = [name for name in (self.gate, apart, self.down) if name]

    def __call__(
        self, block: nn.Module, x: Any, residual: Any = None, factor: Any = 1.0, last: Any = None
    ) -> Tensor | None:
        members = block.__dict__
        children = members["_modules"]
        if name := self.activation_member:
            function = children.get(name)
            if function is not None and not is_unwatched(function.__dict__):
                return None
            if activation_of(members.get(name, function)) != self.activation:
                return None
        for name in self.identities:
            if not changes_nothing(children.get(name)):
                return None
        if (self.adds and residual is None) or type(factor) not in (float, int) or not factor:
            return None
        layers = [*map(children.get, vars(self)["_names"])] or [last]
        if not (prepared := _prepared(block, layers, x, residual)):
            return None
        route, tensors = prepared
        x, *weights = self._in_order(tensors)
        if factor != 1 and weights[-1] is not None:  # it would have to scale the bias too
            return None
        if weights[2] is not None and (weights[1] is None) != (weights[3] is None):
            return None
        try:
            out = products.mlp(route, x, *weights, residual, self.activation, float(factor))  # type: ignore[call-arg, arg-type]
        except (InputError, TypeError):  # the block's own code has PyTorch's words for why
            return None
        if LISTENERS:
            _tell(layers, route)
        return out

    def _in_order(self, tensors: list[Any]) -> list[Any]:
        """`x`, and a weight and a bias for each of gate, up and down."""
        if not self.gate:
            return [tensors[0], None, None, None, None, *tensors[1:]]
        if (half := self.gate_half) is not None:
            weights, biases = (x if x is None else x.chunk(2) for x in tensors[1:3])
            biases = biases or (None, None)
            tensors[1:3] = weights[half], biases[half], weights[1 - half], biases[1 - half]
        elif not self.up:
            tensors[3:3] = None, None
        return tensors if self.down else [*tensors, None, None]

    def expected(self, block: nn.Module) -> Iterator[ahead.Expected]:
        layers = [*map(block._modules.get, vars(self)["_names"])]
        if layers and (stand_ins := ahead.stand_ins(_tensors_of(layers))):
            first, *weights = self._in_order(stand_ins)
            yield ahead.Expected(layers, first, weights, self.activation, self.adds)


@dataclass(frozen=True)
class Projections:
    names: tuple[str, ...]

    def __call__(self, block: nn.Module, x: Any) -> dict[int, Tensor] | None:
        layers = [*map(block.__dict__["_modules"].get, self.names)]
        if not (prepared := _prepared(block, layers, x)):
            return None
        route, tensors = prepared
        try:
            outputs = products.projections(route, *(*tensors, None, None)[:7])
        except (InputError, TypeError):
            return None
        if LISTENERS:
            _tell(layers, route)
        return dict(enumerate(outputs))

    def expected(self, block: nn.Module) -> Iterator[ahead.Expected]:
        layers = [*map(block._modules.get, self.names)]
        if stand_ins := ahead.stand_ins(_tensors_of(layers)):
            first, *weights = (*stand_ins, None, None)[:7]
            yield ahead.Expected(layers, first, weights, None, False)


@dataclass(frozen=True)
class AddingChild:
    """It gives a `forward` for the child that adds a residual to its result, as its last step."""

    name: str
    identities: tuple[str, ...]
    kind: Any
    original: Callable[..., Any]
    forward: Any

    def __call__(self, block: nn.Module) -> Callable[..., Any] | None:
        children = block.__dict__["_modules"]
        kind = type(child := children.get(self.name))
        if ORIGINALS.get(kind, kind) is not self.kind or self.kind.forward is not self.original:
            return None
        if not is_unwatched(child.__dict__) or has_global_hooks():  # type: ignore[union-attr]
            return None
        for name in self.identities:
            if not changes_nothing(children.get(name)):
                return None
        return self.forward

    def expected(self, block: nn.Module) -> Iterator[ahead.Expected]:
        if (child := block._modules.get(self.name)) is not None:
            yield from (each for site in self.forward.sites for each in site.expected(child))


Site = Mlp | Projections | AddingChild
