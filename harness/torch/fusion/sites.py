"""What a rewritten `forward` calls. Each site gives None, having changed nothing, if it declines.

The source was matched once. All that can change between calls is checked here on each: which
modules the members are, their hooks and their state, and the tensors.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from harness.spec.errors import InputError
from harness.torch.fusion import ahead, products
from harness.torch.fusion.activations import activation_of
from harness.torch.fusion.kernels import LINEAR, SHARED
from harness.torch.fusion.operands import (
    Operands,
    by_rows,
    is_plain_inference,
    operands_of,
    parameters_of,
)
from harness.torch.fusion.roles import changes_nothing, has_global_hooks, is_unwatched
from harness.torch.fusion.routes import Route
from harness.torch.listeners import LISTENERS, tell
from harness.torch.switching import ORIGINALS

# To differentiate one layer from Python costs more than its add saves, where the CPU is the limit.
ROWS_THAT_HIDE_PYTHON = 2048

_NO_LAYER, _is_grad_enabled = [None, None], torch.is_grad_enabled


def _has_few_rows(x: Any) -> bool:
    if type(x) is not Tensor or x.is_nested:
        return False
    return math.prod(x.shape[:-1]) < ROWS_THAT_HIDE_PYTHON


def _operands(block: nn.Module, *call: Any) -> Operands | None:
    operands = operands_of(*call)
    if operands and ahead.WAITING and id(block) in ahead.WAITING and operands.route.launches:
        ahead.note_launch(block, operands.x)
    return operands


def _tell(layers: list[Any], route: Route) -> None:
    for layer in layers:
        tell(layer, None if route.launches or route.batch_invariant else "under a mode", True)


@dataclass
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
    _is_declining = False  # then `_repeat` might launch the first half for nothing

    @cached_property
    def _names(self) -> list[str]:
        apart = self.up if self.gate_half is None else None
        return [name for name in (self.gate, apart, self.down) if name]

    def __call__(
        self, block: nn.Module, x: Any, residual: Any, factor: Any, last: Any
    ) -> Tensor | None:
        if not self.gate and _is_grad_enabled() and _has_few_rows(x):
            return None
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
        layers = [*map(children.get, self._names)] or [last]
        if not (found := parameters_of(layers)) or (factor != 1 and found[-1] is not None):
            return None  # the factor would have to scale the bias too
        if not self._is_declining and is_plain_inference():
            out = self._repeat(layers, found, x, residual, factor)
            if out is not None:
                return out
        operands = _operands(block, layers, found, x, residual)
        self._is_declining = operands is None
        if operands is None:
            return None
        taken = masters = self._in_order(operands.layers)
        if operands.masters is not operands.layers:
            masters = self._in_order(operands.masters)
        if taken[2] is not None and (taken[1] is None) != (taken[3] is None):
            return None
        try:
            out = products.mlp(
                *operands[:2], taken, masters, residual, self.activation, float(factor)
            )
        except (InputError, TypeError):  # the block's own code has PyTorch's words for why
            return None
        if LISTENERS:
            _tell(layers, operands.route)
        return out

    def _repeat(
        self, layers: list[Any], found: list[Any], x: Any, residual: Any, factor: float
    ) -> Any:
        """The CPU limits decoding, so this leaves every check of a tensor to the launcher."""
        is_invariant = layers[0]._acceleration.batch_invariant
        weight, bias, up, up_bias, down, down_bias = self._in_order(by_rows(layers, found))
        if weight is not None:
            x = LINEAR.repeat(
                x, weight, bias, up, up_bias, None, self.activation, 1.0, is_invariant
            )
        if down is None or x is None:
            return x
        return LINEAR.repeat(x, down, down_bias, None, None, residual, None, factor, is_invariant)

    def _in_order(self, tensors: list[Any]) -> list[Any]:
        """A weight and a bias for each of gate, up and down."""
        if not self.gate:
            return 2 * _NO_LAYER + tensors
        if (half := self.gate_half) is not None:
            weights, biases = (_NO_LAYER if x is None else x.chunk(2) for x in tensors[:2])
            tensors = [
                weights[half],
                biases[half],
                weights[1 - half],
                biases[1 - half],
                *tensors[2:],
            ]
        elif not self.up:
            tensors = tensors[:2] + _NO_LAYER + tensors[2:]
        return tensors if self.down else tensors + _NO_LAYER

    def expected(self, block: nn.Module) -> Iterator[ahead.Expected]:
        layers = [*map(block._modules.get, self._names)]
        if ahead.is_ready(found := parameters_of(layers)):
            weights = self._in_order(by_rows(layers, found))
            yield ahead.Expected(layers, weights, self.activation, self.adds)


@dataclass(frozen=True)
class Projections:
    names: tuple[str, ...]
    results_meet: bool

    def __call__(self, block: nn.Module, x: Any) -> dict[int, Tensor] | None:
        if not self.results_meet and _is_grad_enabled():
            return None
        layers = [*map(block.__dict__["_modules"].get, self.names)]
        if not (found := parameters_of(layers)):
            return None
        absent = _NO_LAYER * (3 - len(layers))
        if type(x) is Tensor and is_plain_inference() and not x.is_nested:
            is_invariant = layers[0]._acceleration.batch_invariant
            if outputs := SHARED.repeat(x, by_rows(layers, found) + absent, is_invariant):
                return dict(enumerate(outputs))
        if not (operands := _operands(block, layers, found, x, None)):
            return None
        route, x, taken, masters = operands
        try:
            results = products.projections(route, x, taken + absent, masters + absent)
        except (InputError, TypeError):
            return None
        if LISTENERS:
            _tell(layers, route)
        return dict(enumerate(results))

    def expected(self, block: nn.Module) -> Iterator[ahead.Expected]:
        layers = [*map(block._modules.get, self.names)]
        if ahead.is_ready(found := parameters_of(layers)):
            yield ahead.Expected(layers, (by_rows(layers, found) + _NO_LAYER)[:6], None, False)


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
        if self.kind.forward is not self.original or ORIGINALS.get(kind, kind) is not self.kind:
            return None
        if not is_unwatched(child.__dict__) or has_global_hooks():
            return None
        for name in self.identities:
            if not changes_nothing(children.get(name)):
                return None
        return self.forward

    def expected(self, block: nn.Module) -> Iterator[ahead.Expected]:
        if (child := block._modules.get(self.name)) is not None:
            yield from (each for site in self.forward.sites for each in site.expected(child))


Site = Mlp | Projections | AddingChild
