"""The fused products as differentiable ops, for a compiler's graph. Tracing takes them apart.

Every tensor is 16-bit and of one type, and a residual has the result's shape. Weights are `[N,K]`.
"""

from typing import Any

import torch
from torch import Tensor

from harness.torch.fusion import products
from harness.torch.fusion.routes import OPS
from harness.torch.twins.twin import MODE

_LIBRARY = torch.library.Library("gemm_staircase", "FRAGMENT")


def _mlp(x: Tensor, *others: Any, batch_invariant: bool = False) -> Tensor:
    layers = others[:6]
    return products.mlp(OPS[batch_invariant], x.contiguous(), layers, layers, *others[6:])


def _projections(x: Tensor, *layers: Any, batch_invariant: bool = False) -> list[Tensor]:
    return list(products.projections(OPS[batch_invariant], x.contiguous(), layers, layers))


def _register(schema: str, function: Any) -> Any:
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.gemm_staircase, name).default


MLP = _register(
    "mlp(Tensor x, Tensor? weight, Tensor? bias, Tensor? up, Tensor? up_bias, Tensor? down, "
    f"Tensor? down_bias, Tensor? residual, str? activation, float factor, {MODE}) -> Tensor",
    _mlp,
)
PROJECTIONS = _register(
    "projections(Tensor x, Tensor weight, Tensor? bias, Tensor weight2, Tensor? bias2, "
    f"Tensor? weight3, Tensor? bias3, {MODE}) -> Tensor[]",
    _projections,
)
