"""Reads a DLPack capsule. cuda.core's views would do, but they refuse fp8."""

import ctypes
import math
from typing import Any

from harness.ops.arrays.library import HOST, RawLayout

_CUDA, _CUDA_MANAGED = 2, 13
_LEGACY_DEFAULT_STREAM = 1  # DLPack forbids 0
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FIXED_NAMES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def gpu_of(array: Any) -> int:
    kind, ordinal = array.__dlpack_device__()
    return ordinal if kind in (_CUDA, _CUDA_MANAGED) else HOST


def read(array: Any, stream: int) -> tuple[int, RawLayout]:
    """The producer makes `stream` wait for its own work. `array` must outlive the address."""
    if (gpu := gpu_of(array)) == HOST:
        return 0, ((), (), None, HOST)
    # Never marked as consumed, so the capsule releases the producer's reference by itself.
    capsule = array.__dlpack__(stream=stream or _LEGACY_DEFAULT_STREAM)
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    name = _FIXED_NAMES.get(tensor.code) or f"{_FAMILIES.get(tensor.code, 'other')}{tensor.bits}"
    dtype = name if tensor.lanes == 1 else f"{name}x{tensor.lanes}"
    return tensor.data + tensor.byte_offset, (shape, strides, dtype, gpu)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
