"""transformers' MXFP4 experts, and the block that routes tokens to them."""

import sys
from typing import Any

from torch import Tensor

from harness.ops.moe import GPT_OSS
from harness.ops.packed_weight import PackedWeight
from harness.ops.packing.load import load_packed
from harness.spec.epilogue.clamped_swish import SLOPE
from harness.torch.functions import moe
from harness.torch.models.format import (
    Declined,
    Format,
    input_obstacle,
    is_switched,
    prepared_of,
    require_resident,
)
from harness.torch.models.prepared import Prepared

_SOURCE = "transformers.integrations.mxfp4"
_GROUP = 32


def _packed(module: Any, prepared: Prepared, name: str, n: int, k: int) -> PackedWeight:
    """Loading leaves each weight in an object of Triton's, in a layout for the GPU at hand."""
    codes, precision = (prepared.read(module, own) for own in (name, f"{name}_precision_config"))
    if precision is None:
        raise Declined("its weights are not loaded")
    try:
        storages = codes.storage, precision.weight_scale.storage
        require_resident(module, *(storage.data for storage in storages))
        blocks, scales = (own.layout.unswizzle_data(own.data).mT[:, :n] for own in storages)
        blocks = blocks[..., : k // 2].unflatten(2, (k // _GROUP, _GROUP // 2))
    except (AttributeError, NotImplementedError) as error:
        raise Declined("its weights are in a layout that we cannot read") from error
    return load_packed({"blocks": blocks, "scales": scales[..., : k // _GROUP]}, format="gpt-oss")


class _Mxfp4Experts(Format):
    inputs = 3

    def has(self, module: Any, forward: Any) -> bool:
        source = sys.modules.get(_SOURCE)
        return source is not None and forward is source.Mxfp4GptOssExperts.forward

    def prepare(self, module: Any, prepared: Prepared) -> None:
        if prepared.read(module, "alpha") != SLOPE or not prepared.read(module, "limit"):
            raise Declined("its gate is not one that our kernels compute")
        if getattr(module, "_is_hooked", False):
            raise Declined("its experts are spread over GPUs, by a routing of their own")
        hidden, width = module.hidden_size, module.intermediate_size
        prepared.gate = GPT_OSS, True, float(module.limit)
        prepared.copies = (
            _packed(module, prepared, "gate_up_proj", 2 * width, hidden),
            _packed(module, prepared, "down_proj", hidden, width),
        )

    def run(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Tensor:
        x, expert_ids, weights = inputs
        (gate_up, down), (activation, interleaved, limit) = prepared.copies, prepared.gate
        out = moe(
            x, gate_up, down, expert_ids, weights, activation=activation,
            gate_up_bias=module.gate_up_proj_bias, down_bias=module.down_proj_bias,
            interleaved=interleaved, limit=limit, batch_invariant=is_invariant,
        )  # fmt: skip
        return out if out.dtype == x.dtype else out.to(x.dtype)


class _Mxfp4Block(Format):
    """Loading gives it a `forward` that routes in Triton's terms. `moe` takes the router's own."""

    has_copies = is_reported = False
    declines_to_replaced = True

    def has(self, module: Any, forward: Any) -> bool:
        source, children = sys.modules.get(_SOURCE), module._modules
        if source is None or "experts" not in children or "router" not in children:
            return False
        return isinstance(children["experts"], source.Mxfp4GptOssExperts)

    def replaces(self, method: Any) -> bool:
        return method.__func__ is sys.modules[_SOURCE].mlp_forward

    def prepare(self, module: Any, prepared: Prepared) -> None:
        """Its experts hold all that there is."""

    def obstacle(self, module: Any, x: Tensor | None, is_invariant: bool) -> str | None:
        experts = module.experts
        prepared = prepared_of(experts, MXFP4_EXPERTS) if is_switched(experts) else None
        if prepared is None:
            return "its experts are not switched on"
        return prepared.obstacle or (None if x is None else input_obstacle(x))

    def run(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Any:
        x = inputs[0].reshape(-1, inputs[0].shape[-1])
        logits, weights, expert_ids = module.router(x)
        return module.experts(x, expert_ids, weights).reshape(inputs[0].shape), logits


MXFP4_EXPERTS, MXFP4_BLOCK = _Mxfp4Experts(), _Mxfp4Block()
