"""CuPy arrays, read directly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy

from harness.gpu.device import device_at
from harness.gpu.scratch import StreamMemory
from harness.ops.arrays.library import RawLayout, Scratch
from harness.spec.dtypes import DType, numpy_dtype_named


class _ForeignStream:
    def __init__(self, handle: int) -> None:
        self.__cuda_stream__ = lambda: (0, handle)


class CuPy:
    def inspect(self, array: Any) -> tuple[int, RawLayout]:
        strides = tuple([stride // array.itemsize for stride in array.strides])
        return array.data.ptr, (array.shape, strides, array.dtype, array.device.id)

    def current_stream(self, gpu: int) -> int:
        return cupy.cuda.get_current_stream(gpu).ptr

    @contextmanager
    def using_stream(self, gpu: int, stream: int) -> Iterator[None]:
        with cupy.cuda.Device(gpu):
            if hasattr(cupy.cuda.Stream, "from_external"):  # from CuPy 14
                wrapped = cupy.cuda.Stream.from_external(_ForeignStream(stream))
            else:
                wrapped = cupy.cuda.ExternalStream(stream, gpu)
            with wrapped:
                yield

    def empty(self, like: Any, shape: tuple[int, ...], dtype: DType | None) -> tuple[Any, int]:
        with like.device:
            array = cupy.empty(shape, numpy_dtype_named(dtype.numpy_name) if dtype else like.dtype)
        return array, array.data.ptr

    def scratch(self, like: Any, size: int) -> Scratch:
        # Not from CuPy's pool, which would hand the memory on while a captured graph still uses it.
        gpu = like.device.id
        memory = StreamMemory(device_at(gpu), size, self.current_stream(gpu))
        return Scratch(memory.address, memory)


CUPY = CuPy()
