"""A product of DTensors, as the product of this rank's shards.

It takes only placements that need no communication, which are those that `ColwiseParallel`,
`RowwiseParallel` and data or sequence parallelism hand to a layer. PyTorch has the rest.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.ops.dynamo import is_imported

# Each takes a second to import, and whoever has its tensors has imported it.
_DTENSOR, _COLLECTIVES = "torch.distributed.tensor", "torch.distributed._functional_collectives"


class Placements(NamedTuple):
    """Each has one for every dimension of the mesh."""

    out: tuple[Any, ...]
    grad_x: tuple[Any, ...]
    grad_weight: tuple[Any, ...]
    grad_bias: tuple[Any, ...]


def placements_of(transposed: bool, x: Any, weight: Any, bias: Any) -> Placements | None:
    """None unless all are DTensors whose shards can be multiplied as they lie."""
    if not is_imported(_DTENSOR):
        return None
    library = torch.distributed.tensor
    for tensor in (x, weight) if bias is None else (x, weight, bias):
        if not isinstance(tensor, library.DTensor) or tensor.device_mesh != x.device_mesh:
            return None
    if x.ndim == 0 or weight.ndim != 2 or x.shape[-1] != weight.shape[int(transposed)]:
        return None
    if bias is not None and bias.shape != (weight.shape[int(not transposed)],):
        return None
    shard, whole, summed = library.Shard, library.Replicate(), library.Partial()
    last, along_n, along_k = shard(x.ndim - 1), shard(int(not transposed)), shard(int(transposed))
    # x's, the weight's and the bias's, and then the fields of `Placements`.
    cases = [
        ((whole, whole, whole), (whole, whole, whole, whole)),
        ((whole, along_n, shard(0)), (last, summed, along_n, shard(0))),
        ((last, along_k, whole), (summed, last, along_k, whole)),
    ]
    for rows in map(shard, range(x.ndim - 1)):
        cases.append(((rows, whole, whole), (rows, rows, summed, summed)))
    found = []
    for axis in range(x.device_mesh.ndim):
        given = [t.placements[axis] for t in (x, weight, bias) if t is not None]
        found += [result for case, result in cases if _are_same(given, case)]
    return Placements(*zip(*found, strict=True)) if len(found) == x.device_mesh.ndim else None


def _are_same(given: list[Any], case: tuple[Any, ...]) -> bool:
    """A strided shard may compare equal to a plain one. Dynamo cannot compare their classes."""
    pairs = zip(given, case, strict=False)
    return all(type(p).__name__ == type(q).__name__ and p == q for p, q in pairs)


def product(
    local: Callable[..., Tensor], placements: Placements, transposed: bool, x: Any, weight: Any,
    bias: Any, *options: Any,
) -> Tensor:  # fmt: skip
    """`local(transposed, x, weight, bias, *options)` multiplies the shards."""
    mesh, shape = x.device_mesh, (*x.shape[:-1], weight.shape[int(not transposed)])
    if bias is not None:
        bias = bias.to_local(grad_placements=placements.grad_bias)
        sizes = [mesh.size(axis) for axis, own in enumerate(placements.out) if own.is_partial()]
        bias = _Share.apply(bias, math.prod(sizes)) if sizes else bias
    x = x.to_local(grad_placements=placements.grad_x)
    weight = weight.to_local(grad_placements=placements.grad_weight)
    out = local(transposed, x, weight, bias, *options)
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return torch.distributed.tensor.DTensor.from_local(
        out, mesh, placements.out, shape=torch.Size(shape), stride=strides
    )


def shard_of(tensor: Any) -> Any:
    """Only to look at its type and its device."""
    own = getattr(tensor, "_local_tensor", tensor)
    return own.elem if is_pending(own) else own


def is_pending(tensor: Any) -> bool:
    """Whether it is a collective's result, which is waited for at its first use."""
    if not is_imported(_COLLECTIVES):
        return False
    return type(tensor) is torch.distributed._functional_collectives.AsyncCollectiveTensor


def arrived(tensor: Any) -> Any:
    return _Wait.apply(tensor) if is_pending(tensor) else tensor


class _Wait(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pending: Any) -> Tensor:
        return pending.trigger_wait().detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _Share(torch.autograd.Function):
    """Each rank adds its share of the bias, as in PyTorch, and each has the whole gradient."""

    @staticmethod
    def forward(ctx: Any, bias: Tensor, ranks: int) -> Tensor:
        return bias / ranks

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None
