"""Matches `residual + down(activation(gate(x)) * up(x))` and its parts, across statements.

It works back from an expression through the variables that it reads. A variable is followed only if
nothing else can see its value, and then its assignment belongs to the match.
"""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from torch.nn import functional

from harness.torch.fusion.activations import activation_of
from harness.torch.fusion.rewriting.scope import Scope, is_lookup, is_unary_call, reads, written
from harness.torch.fusion.roles import Layer, activation_role, is_identity


class Value(NamedTuple):
    node: Any
    at: int  # its statement
    taken: frozenset[int] = frozenset()  # the statements that were followed on the way to it
    identities: tuple[str, ...] = ()  # members that were passed, which must change nothing
    conditions: tuple[ast.expr, ...] = ()  # which must be false, for calls of `dropout`
    item: int | None = None  # its place in a tuple that was unpacked

    def part(self, node: ast.expr) -> "Value":
        return self._replace(node=node, item=None)


@dataclass(frozen=True)
class Chain:
    input: Value  # for a child that adds, its call
    gate: str | None = None
    up: str | None = None
    gate_half: int | None = None  # where one layer gives both
    activation: str | None = None
    activation_member: str | None = None
    down: str | ast.expr | None = None  # a member's name, or a local variable
    factor: ast.expr | None = None
    residual: ast.Name | None = None
    adder: Any = None  # what a child's `forward` becomes, to add the residual itself


class _Sums(NamedTuple):
    name: str
    layer: Layer
    input: Value
    half: int | None


@dataclass(frozen=True)
class Matcher:
    scope: Scope
    statements: Sequence[ast.stmt]
    root: int
    adder_role: Callable[..., Any]

    def match(self, node: ast.AST) -> Chain | None:
        value = Value(node, self.root)
        chain = self._with_residual(value) or self._mlp(value) or self._first_half(value)
        taken = chain.input.taken if chain else ()
        is_contiguous = sorted(taken) == [*range(self.root - len(taken), self.root)]
        return chain if is_contiguous else None

    def _with_residual(self, value: Value) -> Chain | None:
        for residual, branch, is_first in _either_way(value.node, ast.Add):
            if isinstance(residual, ast.Name):
                own = self._source(value.part(branch))
                chain = self._mlp(own) or self._last_layer(own) or self._child(own, is_first)
                if chain and not self._overwrites(chain, residual):
                    return replace(chain, residual=residual)
        return None

    def _overwrites(self, chain: Chain, residual: ast.Name) -> bool:
        return residual.id in written(*(self.statements[index] for index in chain.input.taken))

    def _last_layer(self, value: Value) -> Chain | None:
        for product, factor, _ in _either_way(value.node, ast.Mult):
            if is_lookup(factor) and (chain := self._layer(self._source(value.part(product)))):
                return replace(chain, factor=factor)
        return self._layer(value)

    def _layer(self, value: Value) -> Chain | None:
        """A local variable, as in LoRA's loop over its adapters, may turn out to be a layer."""
        node = value.node
        if value.item is None and (call := self.scope.layer_call(node)):
            return Chain(value.part(call[2]), down=call[0])
        if value.item is None and is_unary_call(node) and self.scope.is_local(node.func):
            return Chain(value.part(node.args[0]), down=node.func)
        return None

    def _child(self, value: Value, is_residual_first: bool) -> Chain | None:
        name = isinstance(value.node, ast.Call) and self.scope.member(value.node.func)
        if not name or value.item:
            return None
        adder = self.scope.ask(self.adder_role, name, value.item == 0, is_residual_first)
        return adder and Chain(value, down=name, adder=adder)

    def _mlp(self, value: Value) -> Chain | None:
        if value.item is not None or not (call := self.scope.layer_call(value.node)):
            return None
        chain = self._first_half(self._source(value.part(call[2])))
        return chain and replace(chain, down=call[0])

    def _first_half(self, value: Value) -> Chain | None:
        for gated, up, _ in _either_way(value.node, ast.Mult):
            if value.item is None and (found := self._activated(self._source(value.part(gated)))):
                chain, gate = found
                other = self._sums(gate.input._replace(node=up, at=value.at))
                if other and _make_a_gate(gate, other):
                    own = other.input._replace(node=gate.input.node, at=gate.input.at)
                    return replace(chain, input=own, up=other.name, gate_half=gate.half)
        found = self._activated(value)
        return found[0] if found and found[1].half is None else None

    def _activated(self, value: Value) -> tuple[Chain, _Sums] | None:
        node = value.node
        if value.item is not None or not is_unary_call(node, keywords=True):
            return None
        if not (sums := self._sums(value.part(node.args[0]))):
            return None
        if member := self.scope.member(node.func):
            name = None if node.keywords else self.scope.ask(activation_role, member)
        elif (function := self.scope.global_value(node.func)) and (
            given := _constants(node)
        ) is not None:
            name = activation_of(partial(function, **given) if given else function)
        else:
            return None
        return (Chain(sums.input, sums.name, None, None, name, member), sums) if name else None

    def _sums(self, value: Value) -> _Sums | None:
        value = self._followed(value)
        if (half := value.item) is not None:
            if not _halves_columns(value.node):
                return None
            value = self._followed(value.part(value.node.func.value))
        call = value.item is None and self.scope.layer_call(value.node)
        return _Sums(call[0], call[1], value.part(call[2]), half) if call else None

    def _source(self, value: Value) -> Value:
        """Past any dropout, too."""
        while (value := self._followed(value)).item is None and isinstance(value.node, ast.Call):
            node = value.node
            member = is_unary_call(node) and self.scope.member(node.func)
            if member and self.scope.ask(is_identity, member):
                value = value._replace(identities=(*value.identities, member))
            elif self.scope.global_value(node.func) is functional.dropout and (on := _drops(node)):
                value = value._replace(conditions=(*value.conditions, on))
            else:
                break
            value = value.part(node.args[0])
        return value

    def _followed(self, value: Value) -> Value:
        if not isinstance(value.node, ast.Name) or (name := value.node.id) in self.scope.captured:
            return value
        earlier = (i for i in reversed(range(value.at)) if name in written(self.statements[i]))
        if (at := next(earlier, None)) is None or not self._is_read_once(name, at):
            return value
        statement = self.statements[at]
        if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
            return value
        found = value._replace(node=statement.value, at=at, taken=value.taken | {at})
        if isinstance(target := statement.targets[0], ast.Name):
            return self._followed(found)
        names = [getattr(item, "id", None) for item in getattr(target, "elts", [None])]
        is_plain = None not in names and names.count(name) == 1
        return found._replace(item=names.index(name)) if is_plain else value

    def _is_read_once(self, name: str, assigned_at: int) -> bool:
        count = 0
        for statement in self.statements[assigned_at + 1 : self.root + 1]:
            count += sum(read.id == name for read in reads(statement))
            if name in written(statement):
                return count == 1
        return count == 1 and self.scope.is_dead_after(name, self.statements[self.root])


def _either_way(node: ast.AST, operator: type) -> list[tuple[ast.expr, ast.expr, bool]]:
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, operator)):
        return []
    return [(node.left, node.right, True), (node.right, node.left, False)]


def _make_a_gate(gate: _Sums, up: _Sums) -> bool:
    if gate.layer != up.layer or not gate.layer.is_k_contiguous:
        return False
    if {gate.half, up.half} == {0, 1}:
        return gate.input.node is up.input.node
    inputs = [getattr(sums.input.node, "id", None) for sums in (gate, up)]
    return gate.half is up.half is None and inputs[0] == inputs[1] is not None


def _halves_columns(node: ast.expr) -> bool:
    if not (isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "chunk"):
        return False
    named = {keyword.arg: keyword.value for keyword in node.keywords}
    given = dict(zip(("chunks", "dim"), node.args, strict=False)) | named
    return {name: ast.unparse(x) for name, x in given.items()} == {"chunks": "2", "dim": "-1"}


def _constants(call: ast.Call) -> dict[str, Any] | None:
    given = {
        x.arg: x.value.value for x in call.keywords if x.arg and isinstance(x.value, ast.Constant)
    }
    return given if len(given) == len(call.keywords) else None


def _drops(call: ast.Call) -> ast.expr | None:
    """The condition under which this call of `dropout` changes anything."""
    given: dict[Any, ast.expr] = {"p": ast.Constant(0.5), "training": ast.Constant(True)}
    given |= dict(zip(("p", "training", "inplace"), call.args[1:], strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    if not call.args or None in given or not all(map(is_lookup, given.values())):
        return None
    return ast.BoolOp(ast.And(), [given["p"], given["training"]])
