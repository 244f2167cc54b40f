"""What packing needs of PyTorch, NumPy and CuPy, where they spell it differently."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from harness.spec.dtypes import numpy_dtype_named
from harness.spec.errors import InputError

Array = Any
_CLASSES = {"torch": "Tensor", "numpy": "ndarray", "cupy": "ndarray"}


def library_of(x: Array) -> Any:
    """Its module, or None."""
    for name, kind in _CLASSES.items():
        if (module := sys.modules.get(name)) and isinstance(x, getattr(module, kind)):
            return module
    return None


def is_tensor(x: Array) -> bool:
    return hasattr(x, "new_zeros")


def dtype_name(x: Array) -> str:
    return str(x.dtype).removeprefix("torch.")


def checked(name: str, x: Array, dtypes: Sequence[str], beside: Array = None) -> Array:
    """A plain array of one of these types, in the same place as `beside`."""
    if library_of(x) is None:
        raise TypeError(
            f"`{name}` is of type {type(x).__name__}: it must be an array of PyTorch, NumPy or CuPy"
        )
    if dtype_name(x) not in dtypes:
        raise TypeError(f"`{name}` is {dtype_name(x)}: it must be {' or '.join(dtypes)}")
    if beside is not None and place(x) != place(beside):
        raise InputError(
            f"`{name}` is in {place(x)} and the codes in {place(beside)}: move them together"
        )
    return x.detach() if is_tensor(x) else x


def place(x: Array) -> str:
    return f"{library_of(x).__name__} on {getattr(x, 'device', 'cpu')}"


def on_device_of(x: Array) -> AbstractContextManager[object]:
    """CuPy works on the current GPU, wherever its arrays lie."""
    return x.device if library_of(x).__name__ == "cupy" else nullcontext()


def _dtype(like: Array, name: str) -> Any:
    return getattr(library_of(like), name) if is_tensor(like) else numpy_dtype_named(name)


def zeros(like: Array, shape: Sequence[int], dtype: str) -> Array:
    make = like.new_zeros if is_tensor(like) else library_of(like).zeros
    return make(tuple(shape), dtype=_dtype(like, dtype))


def listed(like: Array, values: Sequence[float], dtype: str) -> Array:
    make = like.new_tensor if is_tensor(like) else library_of(like).array
    return make(values, dtype=_dtype(like, dtype))


def cast(x: Array, dtype: str) -> Array:
    return x.to(_dtype(x, dtype)) if is_tensor(x) else x.astype(_dtype(x, dtype), copy=False)


def reinterpreted(x: Array, dtype: str) -> Array:
    """Its bits as another type, which changes the length of its last axis."""
    # PyTorch leaves any stride on an axis of one element, and then refuses to view it.
    flat = x.contiguous().view(-1).as_strided((x.numel(),), (1,)) if is_tensor(x) else x.ravel()
    return flat.view(_dtype(x, dtype)).reshape(*x.shape[:-1], -1)


def permuted(x: Array, *axes: int) -> Array:
    return x.permute(axes) if is_tensor(x) else x.transpose(axes)


def repeated(x: Array, times: int) -> Array:
    """Each element of its last axis."""
    return x.repeat_interleave(times, -1) if is_tensor(x) else x.repeat(times, -1)


def joined(parts: Sequence[Array], axis: int = 0) -> Array:
    return parts[0] if len(parts) == 1 else library_of(parts[0]).concatenate(parts, axis)


def nibbles(x: Array) -> Array:
    """Of its last axis, as uint8, the lowest first."""
    pairs = reinterpreted(x, "uint8")
    return library_of(x).stack((pairs & 15, pairs >> 4), -1).reshape(*x.shape[:-1], -1)


def moved(x: Array, device: Any) -> Array:
    """As `PackedWeight.to` says."""
    library = library_of(x).__name__
    if (cupy := sys.modules.get("cupy")) and isinstance(device, cupy.cuda.Device):
        with device:
            return cupy.asarray(x.numpy() if library == "torch" and x.is_cpu else x)
    if library != "torch" and isinstance(device, str) and device == "cpu":
        return x.get() if library == "cupy" else x
    torch = import_module("torch")
    if library != "torch":
        x = torch.from_dlpack(x) if library == "cupy" else torch.from_numpy(x)
    return x.to(torch.device(device))
