"""Grouped products and expert layers in PyTorch's own ops. They read the groups on the host."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torch.nn import functional

from harness.ops.moe import GPT_OSS, GPT_OSS_LIMIT
from harness.ops.packed_weight import Described
from harness.spec.epilogue.clamped_swish import SLOPE

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "gelu_erf": functional.gelu,
    "silu": functional.silu,
}


def unpacked(data: Tensor, packing: str | None, x: Tensor, order: Tensor | None = None) -> Tensor:
    """The dense weight that multiplies `x`. With no `packing`, `data` is that already."""
    if packing is None:
        return data
    return Described.of(packing).dense(data, order, str(x.dtype).removeprefix("torch."))


def grouped(a: Tensor, b: Tensor, offsets: Tensor, bias: Tensor | None) -> Tensor:
    along_m = b.ndim == 3
    length = a.shape[0 if along_m else 1]
    ends = accumulate((min(end, length) for end in offsets.tolist()), max, initial=0)
    sizes = [end - start for start, end in pairwise([*ends, length])]
    *lefts, rest = a.split(sizes, 0 if along_m else 1)
    rights = b.unbind() if along_m else b.split(sizes)[:-1]
    products = [left @ right for left, right in zip(lefts, rights, strict=True)]
    if bias is not None:
        biases = torch.atleast_2d(bias).flatten(0, -2).expand(len(products), -1).unbind()
        products = [(x + own).to(a.dtype) for x, own in zip(products, biases, strict=True)]
    if along_m:
        return torch.cat([*products, a.new_zeros(rest.shape[0], b.shape[2])])
    return torch.stack(products)


def expert_layer(
    x: Tensor, gate_up: Tensor, down: Tensor, expert_ids: Tensor, weights: Tensor,
    gate_up_bias: Tensor | None, down_bias: Tensor | None, activation: str | None,
    interleaved: bool, limit: float | None, packing: str | None = None,
    down_packing: str | None = None, *, rounded: Callable[[Tensor], Tensor] = lambda hidden: hidden,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The output, and the gate's and the up's sums, which have a row for each sorted slot."""
    gate_up, down = unpacked(gate_up, packing, x), unpacked(down, down_packing, x)
    count, (tokens, top_k) = down.shape[0], expert_ids.shape
    is_taken = (expert_ids >= 0) & (expert_ids < count)
    ids, order = expert_ids.where(is_taken, count).flatten().sort(stable=True)
    offsets = torch.searchsorted(ids, torch.arange(count, device=ids.device), right=True)
    sums = grouped(x[order // top_k], gate_up.mT, offsets, gate_up_bias)
    gate, up = (sums[:, ::2], sums[:, 1::2]) if interleaved else sums.tensor_split(2, 1)
    wide = torch.promote_types(x.dtype, torch.float32)
    hidden = rounded(_gated(gate.to(wide), up.to(wide), activation, limit).to(x.dtype))
    outputs = grouped(hidden, down.mT, offsets, down_bias)[order.argsort()]
    factors = weights.where(is_taken, 0).to(wide).unsqueeze(2)
    return (outputs.view(tokens, top_k, x.shape[1]) * factors).sum(1).to(x.dtype), gate, up


def _gated(gate: Tensor, up: Tensor, activation: str | None, limit: float | None) -> Tensor:
    if activation != GPT_OSS:
        return ACTIVATIONS[activation](gate) * up
    limit = GPT_OSS_LIMIT if limit is None else limit
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(SLOPE * gate) * (up.clamp(-limit, limit) + 1)
