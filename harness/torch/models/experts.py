"""The experts of transformers, with dense weights."""

import sys
from typing import Any

import torch
from torch import Tensor

from harness.ops.moe import OPERATION, arrays_of
from harness.torch import eager
from harness.torch.functions import moe
from harness.torch.models.format import SUBCLASS, Declined, Format, input_obstacle, member
from harness.torch.models.gates import gate_of
from harness.torch.models.prepared import Prepared
from harness.torch.twins.experts import options_for

INTERFACE = "transformers.integrations.moe"


def uses_the_interface(forward: Any) -> bool:
    """Then its flags and its `_apply_gate` say all that it computes."""
    source = sys.modules.get(INTERFACE)
    return source is not None and getattr(forward, "__globals__", None) is vars(source)


class _DenseExperts(Format):
    inputs, has_copies = 3, False

    def has(self, module: Any, forward: Any) -> bool:
        return uses_the_interface(forward)

    def prepare(self, module: Any, prepared: Prepared) -> None:
        if not module.has_gate:
            raise Declined("its experts have no gate")
        # Not its attribute: reading a parametrised weight computes it, and may change its state.
        down = module._parameters.get("down_proj")
        if down is None or down.ndim != 3:  # which leaves the gate to take any width
            prepared.gate = gate_of(module, prepared, 64)
        else:
            prepared.gate = gate_of(module, prepared, down.shape[1 if module.is_transposed else 2])

    def obstacle(self, module: Any, x: Tensor | None, is_invariant: bool) -> str | None:
        own = module._parameters
        if "gate_up_proj" in own and "down_proj" in own:
            gate_up, down = own["gate_up_proj"], own["down_proj"]
        elif weights := _beneath_parametrisations(module):
            gate_up, down = weights
        else:
            return "it has no `gate_up_proj` and `down_proj`"
        if hasattr(gate_up, "__tensor_flatten__") or hasattr(down, "__tensor_flatten__"):
            return SUBCLASS
        x = gate_up if x is None else x
        if why := input_obstacle(x, is_invariant):
            return why
        dtype = gate_up.dtype
        if dtype == down.dtype and (
            dtype == x.dtype or (dtype in _CASTABLE and eager.autocast_dtype(x))
        ):
            return None
        return "its weights and its input differ in type"

    def repeat(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Any:
        own, (x, expert_ids, weights) = module._parameters, inputs
        gate_up, down = own.get("gate_up_proj"), own.get("down_proj")
        if gate_up is None or down is None or gate_up.dtype not in eager.DTYPES:
            return None
        if module.is_transposed:
            gate_up, down = gate_up.mT, down.mT
        biases = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else _NONE
        arrays = arrays_of(x, gate_up, down, expert_ids, weights, *biases)
        return OPERATION.repeat(arrays, options_for(*prepared.gate, None, None, is_invariant))

    def run(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Tensor:
        x, expert_ids, weights = inputs
        gate_up, down = member(module, "gate_up_proj"), member(module, "down_proj")
        if gate_up.dtype == torch.float32 and (dtype := eager.autocast_dtype(x)):
            # Autocast's own cast would keep every layer's copy until its block ends.
            gate_up, down = gate_up.to(dtype), down.to(dtype)
        if module.is_transposed:
            gate_up, down = gate_up.mT, down.mT
        biases = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else _NONE
        activation, interleaved, limit = prepared.gate
        out = moe(
            x, gate_up, down, expert_ids, weights, activation=activation, gate_up_bias=biases[0],
            down_bias=biases[1], interleaved=interleaved, limit=limit, batch_invariant=is_invariant,
        )  # fmt: skip
        return out if out.dtype == x.dtype else out.to(x.dtype)


def _beneath_parametrisations(module: Any) -> list[Tensor] | None:
    """PEFT's LoRA on experts is one. What they store has the type of what they compute."""
    lists, found = module._modules.get("parametrizations", {}), []
    for name in ("gate_up_proj", "down_proj"):
        is_computed = name in lists
        weight = (
            getattr(lists[name], "original", None) if is_computed else getattr(module, name, None)
        )
        if not isinstance(weight, Tensor):
            return None
        found.append(weight)
    return found


_NONE, _CASTABLE = (None, None), (*eager.DTYPES, torch.float32)
DENSE_EXPERTS = _DenseExperts()
