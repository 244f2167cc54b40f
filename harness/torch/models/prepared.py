"""What a module's calls need, worked out once, and how a call learns that it is out of date."""

import weakref
from functools import partial
from types import NoneType
from typing import Any

from torch import Tensor, nn


class Prepared:
    """It lies in its module's dict, where Dynamo finds it. A copy or a pickle gets None instead."""

    def __init__(self) -> None:
        self.obstacle: str | None = None
        self.gate: tuple[str | None, bool, float | None] = None, False, None
        self.copies: tuple[Any, ...] | None = ()  # None once the tensors behind them are gone
        self._values: list[tuple[str, object]] = []
        self._stamps: list[tuple[str, str, int | None, int | None]] = []
        self._storages: list[weakref.ref[Any]] = []
        self._hooks: list[dict[int, Any]] = []
        self.is_hooked = False

    def __reduce__(self) -> tuple[Any, ...]:
        return NoneType, ()

    def read(self, module: nn.Module, name: str) -> Any:
        """An attribute, or None. All this is stale once that is replaced or written to."""
        for table in ("_parameters", "_buffers"):
            if name in vars(module)[table]:
                return self._stamp(table, name, vars(module)[table][name])
        value = getattr(module, name, None)
        self._values.append((name, value))
        return value

    def watch_hooks(self, child: nn.Module) -> None:
        """Of a module that our kernel stands in for, so that they would not run."""
        self._hooks += child._forward_pre_hooks, child._forward_hooks
        self._hooks += child._backward_pre_hooks, child._backward_hooks
        self.is_hooked = any(self._hooks)

    def _stamp(self, table: str, name: str, tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            self._stamps.append((table, name, None, None))
            return None
        version = None if tensor.is_inference() else tensor._version
        self._stamps.append((table, name, tensor.data_ptr(), version))
        # `Module.to` tells nobody, but it frees the storage.
        on_free = partial(_drop_copies, weakref.ref(self))
        self._storages.append(weakref.ref(tensor.untyped_storage(), on_free))
        return tensor

    def is_stale(self, module: nn.Module) -> bool:
        for name, value in self._values:
            if getattr(module, name, None) is not value:
                return True
        members = module.__dict__
        for table, name, address, version in self._stamps:
            if (tensor := members[table].get(name)) is None:
                if address is not None:
                    return True
            elif tensor.data_ptr() != address or not (version is None or _has(tensor, version)):
                return True
        return self.copies is None or any(self._hooks) is not self.is_hooked

    def take_memory_of(self, earlier: "Prepared") -> None:
        """A captured graph holds the addresses of the earlier copies."""
        if not (self.copies and earlier.copies) or self._addresses() != earlier._addresses():
            return
        if list(map(_layout, self.copies)) == list(map(_layout, earlier.copies)):
            for old, new in zip(earlier.copies, self.copies, strict=True):
                for target, source in zip(_tensors(old), _tensors(new), strict=True):
                    target.copy_(source)
            self.copies = earlier.copies

    def _addresses(self) -> list[int | None]:
        return [address for _, _, address, _ in self._stamps]


def _has(tensor: Tensor, version: int) -> bool:
    try:
        return bool(tensor._version == version)
    except RuntimeError:  # now an inference tensor, which counts none
        return False


def _drop_copies(reference: "weakref.ref[Prepared]", _: object) -> None:
    if (prepared := reference()) is not None:
        prepared.copies = None


def _tensors(copy: Any) -> list[Tensor]:
    if isinstance(copy, Tensor):
        return [copy]
    return [copy.data] if copy.order is None else [copy.data, copy.order]


def _layout(copy: Any) -> object:
    return getattr(copy, "description", None), [tensor.shape for tensor in _tensors(copy)]
