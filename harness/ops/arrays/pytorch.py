"""PyTorch tensors, read directly: their DLPack export costs more than a launch does."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from harness.ops.arrays.library import HOST, RawLayout, Scratch
from harness.spec.dtypes import DTYPES, DType

_DTYPES = {dtype: getattr(torch, dtype.numpy_name) for dtype in DTYPES.values()}


class PyTorch:
    def __init__(self) -> None:
        # The public `current_stream` builds a Python object, at ten times the cost.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
        )

    def inspect(self, array: Any) -> tuple[int, RawLayout]:
        gpu = array.get_device() if array.is_cuda else HOST
        return array.data_ptr(), (array.shape, array.stride(), array.dtype, gpu)

    def current_stream(self, gpu: int) -> int:
        return self._raw_stream(gpu)

    def using_stream(self, gpu: int, stream: int) -> AbstractContextManager[object]:
        if stream == 0:
            return torch.cuda.stream(torch.cuda.default_stream(gpu))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, gpu))

    def empty(self, like: Any, shape: tuple[int, ...], dtype: DType | None) -> tuple[Any, int]:
        array = like.new_empty(shape, dtype=_DTYPES[dtype]) if dtype else like.new_empty(shape)
        return array, array.data_ptr()

    def scratch(self, like: Any, size: int) -> Scratch:
        array = like.new_empty(size, dtype=torch.uint8)
        return Scratch(array.data_ptr(), array)


PYTORCH = PyTorch()
