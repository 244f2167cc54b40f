"""What a block's members are, as far as fusing goes."""

from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules import module as every_module
from torch.utils.module_tracker import ModuleTracker

from harness.torch.fusion.activations import activation_of
from harness.torch.fusion.routes import saved_tensor_hooks
from harness.torch.layers import linear_base
from harness.torch.switching import ORIGINALS

GLOBAL_HOOKS = (
    every_module._global_forward_pre_hooks,
    every_module._global_forward_hooks,
    every_module._global_backward_pre_hooks,
    every_module._global_backward_hooks,
)


class Layer(NamedTuple):
    is_k_contiguous: bool  # as `nn.Linear`'s weight is, and `Conv1D`'s is not
    has_bias: bool


def member(block: nn.Module, name: str) -> Any:
    """What `self.name` gives, if that is a child or an attribute, with no property in the way."""
    if hasattr(type(block), name):
        return None
    return vars(block)[name] if name in vars(block) else block._modules.get(name)


def is_plain_layer(kind: Any) -> bool:
    base = linear_base(kind := ORIGINALS.get(kind, kind))
    return bool(base) and kind.forward is base.forward and is_called_plainly(kind)


def is_called_plainly(kind: Any) -> bool:
    return kind.__call__ is nn.Module.__call__ and kind._call_impl is nn.Module._call_impl


def layer_role(block: nn.Module, name: str) -> Layer | None:
    layer = member(block, name)
    if not is_plain_layer(type(layer)) or (weight := layer._parameters.get("weight")) is None:
        return None
    # Unaligned operands are copied first, or go to cuBLASLt, which leaves nothing to gain.
    if not nn.parameter.is_lazy(weight) and any(side % 8 for side in weight.shape):
        return None
    return Layer(isinstance(layer, nn.Linear), layer._parameters.get("bias") is not None)


def activation_role(block: nn.Module, name: str) -> str | None:
    function = member(block, name)
    is_wrapped = isinstance(function, nn.Module) and not is_called_plainly(type(function))
    return None if is_wrapped else activation_of(function)


def is_identity(block: nn.Module, name: str) -> bool:
    """At least when it is not training."""
    return type(member(block, name)) in (nn.Dropout, nn.Identity)


def changes_nothing(module: Any) -> bool:
    kind = type(module)
    is_idle = kind is nn.Identity or (kind is nn.Dropout and not (module.p and module.training))
    return is_idle and is_unwatched(module.__dict__)


def is_unwatched(members: dict[str, Any]) -> bool:
    """From a module's `__dict__`, whether a call of it is just a call of its class's `forward`."""
    return not (
        members["_forward_hooks"]
        or members["_forward_pre_hooks"]
        or members["_backward_hooks"]
        or members["_backward_pre_hooks"]
        or "forward" in members
        or "_compiled_call_impl" in members
    )


def has_global_hooks() -> bool:
    """Under a checkpoint `FlopCounterMode`'s do not count, since it may watch only one pass."""
    if not any(GLOBAL_HOOKS):
        return False
    owners = (getattr(hook, "__self__", None) for hooks in GLOBAL_HOOKS for hook in hooks.values())
    return saved_tensor_hooks() is None or not all(type(x) is ModuleTracker for x in owners)
