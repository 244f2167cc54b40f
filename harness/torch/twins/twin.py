"""What every twin has: a registered op, and an eager path that goes round the dispatcher."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from harness.spec import Problem
from harness.torch import eager
from harness.torch.autocast import cast
from harness.torch.eager import DTYPES, PLAIN_TYPES, autocast_dtype, is_transformed
from harness.torch.invariance import warn_of_loss

MODE = "*, bool batch_invariant=False"  # ends a schema's arguments
TWINS: dict[Any, "Twin"] = {}  # by their ops

_LIBRARY = torch.library.Library("gemm_staircase", "FRAGMENT")
_STRIDED, _is_grad_enabled = torch.strided, torch.is_grad_enabled
_any_requires_grad = torch._C._any_requires_grad
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled
_has_function_modes = torch._C._is_torch_function_mode_enabled
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing


class Twin(ABC):
    """Each method takes the op's arguments: all of them, in order, and the tensors first.

    `mode` is the op's keyword `batch_invariant`, where it has one, and only our kernels hear of it.
    The dispatcher leaves it out when it is false.
    """

    schema: str
    dtypes: tuple[torch.dtype, ...] = (*DTYPES, torch.float32)  # that `launch` takes
    autocasts: tuple[str, ...] = ("a", "b", "bias")  # by name

    @abstractmethod
    def launch(self, *arguments: Any, **mode: Any) -> Any:
        """On our kernels."""

    @abstractmethod
    def reference(self, *arguments: Any) -> Any:
        """In PyTorch's own ops, on any device. It may read the groups on the host."""

    @abstractmethod
    def unwritten(self, *arguments: Any) -> Any:
        """The result, with no values. It must not branch on a size, which may be symbolic."""

    @abstractmethod
    def flops(self, *shapes: Any, out_shape: Any) -> int:
        """Each tensor is given as its shape."""

    @abstractmethod
    def listed(self, *arguments: Any) -> Problem | str:
        """Its row in a shape list, or why it has none."""

    def differentiated(self, *arguments: Any, **mode: Any) -> Any:
        """When autograd records the call."""
        return self._left_to_pytorch(*arguments, **mode)

    def __init__(self) -> None:
        name = _LIBRARY.define(self.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.op = op = getattr(torch.ops.gemm_staircase, name).default
        self._names = [x.name for x in op._schema.arguments if "Tensor" in str(x.type)]
        self._tensors = slice(len(self._names))
        _LIBRARY.impl(name, self._compute, "CompositeExplicitAutograd")
        _LIBRARY.impl(name, self._autograd, "Autograd")
        _LIBRARY.impl(name, self._left_to_pytorch, "FuncTorchBatchedDecomposition")
        for device in ("cuda", "cpu"):
            _LIBRARY.impl(name, partial(self._autocast, device), f"Autocast{device.upper()}")
        torch.library.register_fake(op, self._fake, lib=_LIBRARY)
        register_flop_formula(op.overloadpacket)(self._flops)
        TWINS[op] = self

    def __call__(self, *arguments: Any, **mode: bool) -> Any:
        """An eager call. It takes the op only for a mode, a tracer, or tensors with no values."""
        is_watched = _count_dispatch_modes() or _has_function_modes() or _is_tracing()
        is_strided = True
        for tensor in arguments[self._tensors]:
            if type(tensor) in PLAIN_TYPES:
                is_strided &= tensor.layout is _STRIDED and not tensor.is_nested
            elif hasattr(type(tensor), "__tensor_flatten__"):  # sharded or quantised, but no fake
                is_strided = False
            elif tensor is not None:
                is_watched = True
        if is_strided and (is_watched or arguments[0].is_meta):
            return self.op(*arguments, **mode)
        if _is_any_autocast_enabled() and (dtype := autocast_dtype(arguments[0])):
            arguments = self._cast(arguments, dtype)
        if not is_strided or not self._is_ours(arguments[0]) or is_transformed():
            self._require_one_device(arguments)
            return self._left_to_pytorch(*arguments, **mode)
        if _is_grad_enabled() and _any_requires_grad(*arguments):
            return self.differentiated(*arguments, **mode)
        return self.launch(*arguments, **mode)

    def _left_to_pytorch(self, *arguments: Any, batch_invariant: bool = False) -> Any:
        if batch_invariant and eager.is_on_gpu(arguments[0]):
            warn_of_loss("our kernels do not take such tensors, or `torch.func`")
        return self.reference(*arguments)

    def _flops(self, *shapes: Any, out_shape: Any, **mode: bool) -> int:
        return self.flops(*shapes, out_shape=out_shape)

    def _is_ours(self, first: Tensor) -> bool:
        return eager.is_on_gpu(first) and first.dtype in self.dtypes

    def _cast(self, arguments: Sequence[Any], dtype: torch.dtype) -> tuple[Any, ...]:
        pairs = zip(self._names, arguments, strict=False)
        tensors = [
            cast(x, dtype) if x is not None and name in self.autocasts else x for name, x in pairs
        ]
        return *tensors, *arguments[len(tensors) :]

    def _compute(self, *arguments: Any, **mode: bool) -> Any:
        compute = self.launch if self._is_ours(arguments[0]) else self._left_to_pytorch
        return compute(*arguments, **mode)

    def _autograd(self, *arguments: Any, **mode: bool) -> Any:
        if is_transformed():
            return self._left_to_pytorch(*arguments, **mode)
        if _is_grad_enabled() and _any_requires_grad(*arguments):
            return self.differentiated(*arguments, **mode)
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*arguments, **mode)

    def _autocast(self, device: str, *arguments: Any, **mode: bool) -> Any:
        arguments = self._cast(arguments, torch.get_autocast_dtype(device))
        with torch.autocast(device, enabled=False):
            return self.op(*arguments, **mode)

    def _fake(self, *arguments: Any, **mode: bool) -> Any:
        self._require_one_device(arguments)  # one `meta` argument brings a real call here
        return self.unwritten(*arguments)

    def _require_one_device(self, arguments: Sequence[Any]) -> None:
        """PyTorch's product with a `meta` weight returns stale memory."""
        for name, tensor in zip(self._names, arguments, strict=False):
            if tensor is not None and tensor.device != arguments[0].device:
                raise RuntimeError(
                    f"`{name}` is on {tensor.device} and `{self._names[0]}` on "
                    f"{arguments[0].device}: move them to the same device"
                )


def applier(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """`Function.apply` wraps this in Python that serves `torch.func`, which never gets here."""
    return super(torch.autograd.Function, function).apply


def is_column_major(x: Tensor) -> bool:
    """A gradient should be too, or autograd copies it."""
    return bool(x.stride(-2) == 1 != x.stride(-1))
