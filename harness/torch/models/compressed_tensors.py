"""The int4 layers of compressed-tensors.

That library cannot run one. A hook on the model expands them all at its first call.
"""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from harness.ops.packing.load import load_packed
from harness.torch import eager
from harness.torch.models.format import (
    PREPARED,
    Declined,
    is_switched,
    prepared_of,
    require_plain,
    require_resident,
)
from harness.torch.models.int4 import PackedLinear
from harness.torch.models.prepared import Prepared

_NAMES = ("weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_g_idx")


class _CompressedLinear(PackedLinear):
    def has(self, module: Any, forward: Any) -> bool:
        scheme = vars(module).get("quantization_scheme")
        if scheme is None or scheme.input_activations or scheme.output_activations:
            return False
        return forward is nn.Linear.forward and "weight_packed" in module._parameters

    def replaces(self, method: Any) -> bool:
        """With no activations to quantise, it only reads `weight` and calls the class's."""
        return bool(method.__func__.__code__.co_name == "quantized_forward")

    def prepare(self, module: Any, prepared: Prepared) -> None:
        require_plain(module)
        tensors = {name: prepared.read(module, name) for name in _NAMES}
        if tensors["weight_packed"] is None:
            raise Declined("compressed-tensors has expanded it: call `accelerate` again")
        weights = module.quantization_scheme.weights
        if (weights.type, weights.num_bits) != ("int", 4):
            raise Declined("its weights are not int4")
        require_resident(module, tensors["weight_packed"], tensors["weight_scale"])
        if tensors["weight_scale"].dtype not in eager.DTYPES:
            raise Declined("the model is not in bf16 or fp16")
        group = weights.group_size or -1
        prepared.copies = (load_packed(tensors, format="compressed-tensors", group=group),)


COMPRESSED_LINEAR = _CompressedLinear()


class _HeldBack:
    """That hook, which now runs only once one of the layers needs it."""

    def __init__(self, hook: Callable[..., None], layers: list[nn.Module]) -> None:
        self.hook, self.layers = hook, layers

    def __call__(self, model: nn.Module, arguments: Any) -> None:
        for layer in self.layers:
            if not _is_ours(layer):
                self.hook(model, arguments)
                return


def _is_ours(layer: nn.Module) -> bool:
    if not is_dynamo_compiling() and getattr(layer.__dict__.get(PREPARED), "copies", None):
        return True
    if not is_switched(layer):
        return False
    prepared = prepared_of(layer, COMPRESSED_LINEAR)
    return prepared is not None and prepared.obstacle is None


def hold_expansion(model: nn.Module, is_held: bool) -> None:
    handle: Any = vars(model).get("ct_decompress_hook")
    if handle is None or (hook := model._forward_pre_hooks.get(handle.id)) is None:
        return
    hook = hook.hook if isinstance(hook, _HeldBack) else hook
    layers = [
        own for own in model.modules() if vars(own).get("quantization_status") == "compressed"
    ]
    if is_held and all(COMPRESSED_LINEAR.has(own, nn.Linear.forward) for own in layers):
        hook = _HeldBack(hook, layers)
    model._forward_pre_hooks[handle.id] = hook
