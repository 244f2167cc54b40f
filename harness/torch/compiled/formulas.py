"""Finds the activation that follows a node, whether it is one call or a formula."""

from functools import partial
from typing import NamedTuple

import torch
from torch import SymFloat, Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from harness.torch.compiled import nodes
from harness.torch.compiled.nodes import users_of, value_of
from harness.torch.fusion import activations


class Formula(NamedTuple):
    activation: str
    steps: list[Node]  # in order; only the last has other users

    def fix_constants(self) -> None:
        """With dynamic shapes even `math.pi` is an input, and the proof used its present value."""
        for step in self.steps:
            for value in map(value_of, step.all_input_nodes):
                if isinstance(value, SymFloat):
                    float(value)  # Dynamo now guards it


def formula_after(sums: Node) -> Formula | None:
    dtype = value_of(sums).dtype
    if not (steps := _functions_of(sums, dtype)):
        return None
    inner = sums, *steps[:-1]
    if any(user not in steps for node in inner for user in users_of(node)):
        return None
    # Which copies share their memory depends on the types, and the proof runs in float64.
    if any(map(nodes.is_in_place, steps)) and not all(map(nodes.only_user, inner)):
        return None
    activation = activations.identify(partial(_evaluate, sums, steps, dtype))
    return Formula(activation, steps) if activation else None


def _functions_of(sums: Node, dtype: torch.dtype) -> list[Node]:
    """The nodes that are computed from `sums` and constants alone."""
    known, waiting = {sums}, users_of(sums)
    while waiting:
        waiting.remove(node := min(waiting))
        if node not in known and _follows(node, known, dtype):
            known.add(node)
            waiting += users_of(node)
    return sorted(known - {sums})


def _follows(node: Node, known: set[Node], dtype: torch.dtype) -> bool:
    if nodes.keeps_values(node, dtype):
        return node.args[0] in known
    if not (nodes.name_of(node) and nodes.is_plain_tensor(node)):
        return False
    if value_of(node).dtype not in (dtype, torch.float32, torch.bool) or "out" in node.kwargs:
        return False
    return all(given in known or _number(given) is not None for given in node.all_input_nodes)


def _number(node: Node) -> float | None:
    """A float that follows from a size, or from a tensor's values, is no constant."""
    value = value_of(node)
    if not isinstance(value, SymFloat) or value.node.hint is None:
        return None
    return None if any(x.is_integer for x in value.node.expr.free_symbols) else value.node.hint


def _evaluate(sums: Node, steps: list[Node], dtype: torch.dtype, x: Tensor) -> Tensor:
    values = {sums: x}

    def read(node: Node) -> Tensor | float | None:
        return values[node] if node in values else _number(node)

    for step in steps:
        arguments, keywords = map_arg((step.args, step.kwargs), read)
        if nodes.keeps_values(step, dtype):
            values[step] = arguments[0]
        else:
            function = getattr(Tensor, step.target) if step.op == "call_method" else step.target
            values[step] = function(*arguments, **keywords)
    return values[steps[-1]]
