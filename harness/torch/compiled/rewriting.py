"""Puts the fused ops in place of the nodes that they compute."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from harness.torch.compiled.blocks import Mlp, Part, mlp_from, projections_in
from harness.torch.compiled.layers import Layer, layer_at
from harness.torch.compiled.nodes import value_of
from harness.torch.eager import is_transformed
from harness.torch.fusion.ops import MLP, PROJECTIONS

_ORIGIN = ("stack_trace", "nn_module_stack", "source_fn_stack", "custom")


def fuse(graph: Graph) -> None:
    if _needs_pytorchs_ops(graph):
        return
    replaced: set[Node] = set()
    for node in list(graph.nodes):
        if node not in replaced and (layer := layer_at(node)) and (mlp := mlp_from(layer)):
            replaced.update(mlp.members)
            _replace_mlp(mlp, layer)
    for group in projections_in(graph):
        _replace_projections([layer_at(layer.node) or layer for layer in group])


def _needs_pytorchs_ops(graph: Graph) -> bool:
    """A selective checkpoint's policy names them, and only they have forward-mode derivatives."""
    if "_checkpoint_context_fn" in graph.owning_module.meta or is_transformed():
        return True
    return any("dual" in getattr(node.target, "__name__", "").split("_") for node in graph.nodes)


class _Writer:
    """Adds nodes before `place`, each with its value, which the cache's checks look for."""

    def __init__(self, place: Node, layer: Layer) -> None:
        self._place, self._dtype = place, layer.dtype
        self._mode = {"batch_invariant": True} if layer.batch_invariant else {}
        self._casts: dict[Node, Node] = {}
        self._halves: dict[Node, Node] = {}

    def fused(self, op: Any, value: Any, *arguments: Any) -> Node:
        return self._add("call_function", op, value, arguments, self._mode)

    def item(self, node: Node, index: int) -> Node:
        return self._add("call_function", operator.getitem, value_of(node)[index], (node, index))

    def cast(self, node: Node) -> Node:
        """As autocast would. The fused ops ignore it."""
        if value_of(node).dtype is self._dtype:
            return node
        if node not in self._casts:
            self._casts[node] = self._method(node, "to", self._dtype)
        return self._casts[node]

    def parameters(self, part: Part | None) -> tuple[Node | None, Node | None]:
        """The weight, as `[N,K]`, and the bias."""
        if part is None:
            return None, None
        weight, bias = self.cast(part.layer.weight), part.layer.bias and self.cast(part.layer.bias)
        if part.layer.is_k_by_n:
            weight = self._method(weight, "t")
        if part.half is None:
            return weight, bias
        return self._half(weight, part.half), bias and self._half(bias, part.half)

    def _half(self, node: Node, index: int) -> Node:
        """Both come from one `chunk`, whose gradient is one concatenation."""
        if node not in self._halves:
            self._halves[node] = self._method(node, "chunk", 2)
        return self.item(self._halves[node], index)

    def _method(self, node: Node, name: str, *arguments: Any) -> Node:
        with value_of(node).fake_mode, torch.no_grad():
            value = getattr(value_of(node), name)(*arguments)
        return self._add("call_method", name, value, (node, *arguments))

    def _add(self, kind: str, target: Any, value: Any, args: Any, kwargs: Any = None) -> Node:
        graph, origin = self._place.graph, self._place.meta
        with graph.inserting_before(self._place):
            node = graph.create_node(kind, target, args, kwargs)
        node.meta.update(
            {key: origin[key] for key in _ORIGIN if key in origin}, example_value=value
        )
        return node


def _replace_mlp(mlp: Mlp, first: Layer) -> None:
    last = mlp.members[-1]
    writer, activation = _Writer(last, first), None
    if mlp.formula:
        mlp.formula.fix_constants()
        activation = mlp.formula.activation
    parts = mlp.gate, mlp.up, mlp.down and Part(mlp.down)
    parameters = [node for part in parts for node in writer.parameters(part)]
    arguments = writer.cast(first.x), *parameters, mlp.residual, activation, 1.0
    last.replace_all_uses_with(writer.fused(MLP, value_of(last), *arguments))
    for node in sorted(mlp.members, reverse=True):
        if not node.users:  # one that is kept for its size is never computed
            node.graph.erase_node(node)


def _replace_projections(layers: list[Layer]) -> None:
    first = layers[0]
    for constant in (x for layer in layers for x in layer.node.all_input_nodes if x > first.node):
        first.node.prepend(constant)
    writer = _Writer(first.node, first)
    parts = [*map(Part, layers), None][:3]
    parameters = [node for part in parts for node in writer.parameters(part)]
    values = [value_of(layer.node) for layer in layers]
    results = writer.fused(PROJECTIONS, values, writer.cast(first.x), *parameters)
    for index, layer in enumerate(layers):
        layer.node.replace_all_uses_with(writer.item(results, index))
    for layer in layers:
        layer.node.graph.erase_node(layer.node)
