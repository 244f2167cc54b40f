"""Any other DLPack producer, such as JAX.

DLPack has no notion of a current stream, and no way to tell a producer when we have finished with
its memory. So unless the caller names a stream, a call runs on the default one and waits for it.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness.gpu.device import device_at
from harness.gpu.scratch import StreamMemory, dlpack_array
from harness.ops.arrays import dlpack
from harness.ops.arrays.library import RawLayout, Scratch
from harness.spec.dtypes import DType, numpy_dtype_named


class OtherProducer(threading.local):
    _stream = 0

    def inspect(self, array: Any) -> tuple[int, RawLayout]:
        return dlpack.read(array, self._stream)

    def current_stream(self, gpu: int) -> int:
        return self._stream

    @contextmanager
    def using_stream(self, gpu: int, stream: int) -> Iterator[None]:
        before, self._stream = self._stream, stream
        try:
            yield
        finally:
            self._stream = before

    def empty(self, like: Any, shape: tuple[int, ...], dtype: DType | None) -> tuple[Any, int]:
        _, (_, _, own_dtype, gpu) = self.inspect(like)
        name = dtype.numpy_name if dtype else str(own_dtype)
        if hasattr(like, "__array_namespace__"):
            namespace = like.__array_namespace__()
            array = namespace.empty(shape, dtype=getattr(namespace, name), device=like.device)
            return array, self.inspect(array)[0]
        # No library to ask: the best that we can return is an array that any library can import.
        element = numpy_dtype_named(name)
        memory = StreamMemory(device_at(gpu), math.prod(shape) * element.itemsize, self._stream)
        return dlpack_array(memory, shape, element), memory.address

    def scratch(self, like: Any, size: int) -> Scratch:
        memory = StreamMemory(device_at(dlpack.gpu_of(like)), size, self._stream)
        return Scratch(memory.address, memory)
