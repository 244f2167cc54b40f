"""transformers' fp8 layers and experts with block scales. They run as they are stored."""

import sys
from typing import Any

import torch
from torch import Tensor

from harness.spec.aspects.block_scales import BLOCK
from harness.torch import eager
from harness.torch.functions import linear, moe
from harness.torch.models.experts import uses_the_interface
from harness.torch.models.format import SUBCLASS, Declined, Format, input_obstacle, member
from harness.torch.models.gates import gate_of
from harness.torch.models.prepared import Prepared

SOURCE = "transformers.integrations.finegrained_fp8"


def _require_our_recipe(module: Any, prepared: Prepared) -> None:
    if prepared.read(module, "activation_scheme") != "dynamic":
        raise Declined("its activations have static scales")
    if tuple(prepared.read(module, "block_size") or ()) not in ((BLOCK, BLOCK), (1, BLOCK)):
        raise Declined(f"its scales cover neither {BLOCK} x {BLOCK} nor 1 x {BLOCK}")


def _obstacle(weight: Tensor, x: Tensor | None) -> str | None:
    if hasattr(weight, "__tensor_flatten__"):
        return SUBCLASS
    if weight.dtype != torch.float8_e4m3fn:
        return "its weights are not e4m3"
    if x is not None:
        return input_obstacle(x)
    return None if eager.is_on_gpu(weight) else f"on the {weight.device.type} device"


def _in_fp32(scales: Tensor) -> Tensor:
    """Those of e8m0 are converted on each call, so there is no copy to keep up to date."""
    return scales if scales.dtype == torch.float32 else scales.float()


class _Fp8Linear(Format):
    has_copies = False

    def has(self, module: Any, forward: Any) -> bool:
        source = sys.modules.get(SOURCE)
        return source is not None and forward is source.FP8Linear.forward

    def prepare(self, module: Any, prepared: Prepared) -> None:
        _require_our_recipe(module, prepared)

    def obstacle(self, module: Any, x: Tensor | None, is_invariant: bool) -> str | None:
        return _obstacle(member(module, "weight"), x)

    def run(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Tensor:
        x, weight, bias = inputs[0], member(module, "weight"), member(module, "bias")
        scales = _in_fp32(member(module, "weight_scale_inv"))
        if bias is not None and bias.dtype not in (x.dtype, torch.float32):
            bias = bias.to(x.dtype)
        return linear(x, weight, bias, scale_weight=scales, batch_invariant=is_invariant)


class _Fp8Experts(Format):
    inputs, has_copies = 3, False

    def has(self, module: Any, forward: Any) -> bool:
        return uses_the_interface(forward) and hasattr(module, "down_proj_scale_inv")

    def prepare(self, module: Any, prepared: Prepared) -> None:
        if not module.has_gate:
            raise Declined("its experts have no gate")
        if module.has_bias or module.is_transposed:
            raise Declined("its fp8 weights are transposed, or have biases")
        _require_our_recipe(module, prepared)
        width = module.down_proj.shape[2]
        if module.gate_up_proj_scale_inv.shape[1] != -(-2 * width // module.block_size[0]):
            raise Declined("its gate and its up each have blocks of their own, with a partial one")
        prepared.gate = gate_of(module, prepared, width)

    def obstacle(self, module: Any, x: Tensor | None, is_invariant: bool) -> str | None:
        return _obstacle(member(module, "gate_up_proj"), x)

    def run(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Tensor:
        x, expert_ids, weights = inputs
        gate_up, down = member(module, "gate_up_proj"), member(module, "down_proj")
        activation, interleaved, limit = prepared.gate
        out = moe(
            x, gate_up, down, expert_ids, weights, activation=activation,
            gate_up_scale=_in_fp32(member(module, "gate_up_proj_scale_inv")),
            down_scale=_in_fp32(member(module, "down_proj_scale_inv")),
            interleaved=interleaved, limit=limit, batch_invariant=is_invariant,
        )  # fmt: skip
        return out if out.dtype == x.dtype else out.to(x.dtype)


FP8_LINEAR, FP8_EXPERTS = _Fp8Linear(), _Fp8Experts()
