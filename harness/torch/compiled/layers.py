"""Reads a node as a linear layer that the fused kernels can run."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from harness.torch import ops
from harness.torch.compiled.nodes import argument, is_plain_tensor, value_of
from harness.torch.eager import DTYPES
from harness.torch.fusion import routes

_ALIGNMENT = 8  # 16 bytes
_ARGUMENTS = {
    torch.nn.functional.linear: ("input", "weight", "bias"),
    ops.LINEAR: ("x", "weight", "bias"),
    ops.MATMUL: ("a", "b", "bias"),
}


class Layer(NamedTuple):
    node: Node
    x: Node
    weight: Node
    bias: Node | None
    batch_invariant: bool

    @property
    def dtype(self) -> torch.dtype:
        """Under autocast, its tensors may have others."""
        return value_of(self.node).dtype

    @property
    def is_k_by_n(self) -> bool:
        return self.node.target is ops.MATMUL

    @property
    def columns(self) -> int:
        return value_of(self.weight).shape[self.is_k_by_n]

    @property
    def has_contiguous_k(self) -> bool:
        return value_of(self.weight).stride(int(not self.is_k_by_n)) == 1

    @property
    def kind(self) -> tuple[Any, ...]:
        """Layers of one kind can share a launch."""
        return self.x, self.dtype, self.bias is None, self.batch_invariant


def layer_at(node: Node) -> Layer | None:
    if node.op != "call_function" or node.target not in _ARGUMENTS:
        return None
    x, weight, bias = (argument(node, *place) for place in enumerate(_ARGUMENTS[node.target]))
    parameters = [weight] if bias is None else [weight, bias]
    if not all(map(is_plain_tensor, (node, x, *parameters))) or value_of(weight).ndim != 2:
        return None
    layer = Layer(node, x, weight, bias, node.kwargs.get("batch_invariant", False))
    if layer.dtype not in DTYPES or not routes.is_on_hopper(value_of(node)):
        return None
    if not all(_is_aligned(value_of(parameter)) for parameter in parameters):
        return None
    return layer if bias is None or value_of(bias).shape == (layer.columns,) else None


def starts_aligned(tensor: Tensor) -> bool:
    return statically_known_true(tensor.storage_offset() % _ALIGNMENT == 0)


def _is_aligned(parameter: Tensor) -> bool:
    """Inductor pads the others."""
    sizes, strides = parameter.shape, parameter.stride()
    if not all(type(number) is int for number in (*sizes, *strides)) or 1 not in strides:
        return False
    steps = *sizes, *sorted(strides)[1:]
    return all(step and step % _ALIGNMENT == 0 for step in steps) and starts_aligned(parameter)
