"""One way in which a library stores a module's weights, and what all such modules share."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.utils._python_dispatch import _disable_current_modes

from harness.ops.dynamo import called_while_tracing
from harness.spec.errors import InputError
from harness.torch import eager
from harness.torch.models.prepared import Prepared

PREPARED = "_gemm_staircase_prepared"  # in a module's dict
SUBCLASS = "a tensor subclass, such as a sharded or quantised one"
KNOWN: WeakKeyDictionary[nn.Module, "Format"] = WeakKeyDictionary()


class Declined(Exception):  # noqa: N818 - no error: the module's own code runs
    """Its text is what `coverage` reports."""


class Format(ABC):
    inputs = 1  # that `run` takes
    has_copies = True  # or anything else that follows from its tensors' values
    is_reported = True  # by `coverage`
    declines_to_replaced = False  # and not to its class's `forward`

    @abstractmethod
    def has(self, module: Any, forward: Any) -> bool:
        """Whether the module is in this format. `forward` is its class's, without us."""

    @abstractmethod
    def prepare(self, module: Any, prepared: Prepared) -> None:
        """Fills in `prepared`, and reads through it whatever may change. Raises `Declined`."""

    @abstractmethod
    def run(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Any:
        """The module's forward, on our kernels."""

    def repeat(self, module: Any, prepared: Any, is_invariant: bool, *inputs: Tensor) -> Any:
        """As `run` with no gradients and no checks, if the launcher remembers such a call."""
        return None

    def obstacle(self, module: Any, x: Tensor | None, is_invariant: bool) -> str | None:
        """Why this call cannot be ours. `x` is None for a prediction."""
        return None if x is None else input_obstacle(x)

    def replaces(self, method: Any) -> bool:
        """Whether we stand in for this `forward`, which its library put on the instance."""
        return False


def is_switched(module: nn.Module) -> bool:
    """As `is_accelerated`, in a form that Dynamo can trace."""
    return hasattr(type(module), "_acceleration")


def member(module: nn.Module, name: str) -> Any:
    """As `getattr`, which is slow to find a parameter."""
    own = module._parameters
    return own[name] if name in own else getattr(module, name)


def is_on_gpu(x: Tensor) -> bool:
    return _is_our_device(x.device) if is_dynamo_compiling() else eager.is_on_gpu(x)


def input_obstacle(x: Tensor, takes_fp32: bool = False) -> str | None:
    if hasattr(x, "__tensor_flatten__"):
        return SUBCLASS
    if not is_on_gpu(x):
        return f"on the {x.device.type} device"
    if not is_dynamo_compiling() and eager.is_transformed():
        return "under `torch.func` or forward-mode differentiation"
    if x.dtype in eager.DTYPES:
        return None
    if x.dtype != torch.float32:
        return "of a type that is not bf16, fp16 or fp32"
    return None if takes_fp32 or eager.autocast_dtype(x) else "fp32 outside autocast"


def require_resident(module: nn.Module, *tensors: Tensor) -> None:
    """Before a copy of them is made."""
    if getattr(getattr(module, "_hf_hook", None), "offload", False):
        raise Declined("its weights are offloaded")
    for tensor in tensors:
        if not eager.is_on_gpu(tensor):
            raise Declined(f"on the {tensor.device.type} device")


def require_plain(module: nn.Module) -> None:
    """Before its tensors are read."""
    if type(module._parameters) is not dict:
        raise Declined("its weights are offloaded")
    for tensor in (*module._parameters.values(), *module._buffers.values()):
        if tensor is not None and type(tensor) not in eager.PLAIN_TYPES:
            raise Declined(SUBCLASS)


def prepared_of(module: nn.Module, format: Format) -> Prepared | None:
    """Up to date. It is None only under `torch.compile`, for a module that is not `KNOWN`."""
    if is_dynamo_compiling():
        _refresh_instances(type(module))
        prepared = getattr(module, PREPARED, None)
        return None if prepared is None or prepared.copies is None else prepared
    prepared = module.__dict__.get(PREPARED)
    if prepared is None or (not is_exporting() and prepared.is_stale(module)):
        return prepare(module, format)
    return prepared


def prepare(module: nn.Module, format: Format) -> Prepared:
    """It makes a new one, since a shallow copy of the module may share the old."""
    prepared, earlier = Prepared(), vars(module).get(PREPARED)
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.inference_mode(False),  # or a later backward pass could not keep the copies
        torch.no_grad(),
        torch._C._DisableAutocast(),
    ):
        try:
            format.prepare(module, prepared)
        except (Declined, InputError) as why:
            prepared.obstacle = str(why)
        except torch.OutOfMemoryError:
            prepared.obstacle = "there was no memory for a packed copy of its weights"
        if earlier is not None:
            prepared.take_memory_of(earlier)
    vars(module)[PREPARED] = prepared
    return prepared


@called_while_tracing
def _refresh_instances(kind: type) -> None:
    """All of them, so that one compiled layer serves its siblings too."""
    for module, format in list(KNOWN.items()):
        if type(module) is kind:
            prepared = vars(module).get(PREPARED)
            with suppress(RuntimeError):  # of another model, whose tensors have no addresses now
                if prepared is None or prepared.is_stale(module):
                    prepare(module, format)


@called_while_tracing
def _is_our_device(device: torch.device) -> bool:
    return bool(eager.is_on_gpu(torch.empty(0, device=device)))
