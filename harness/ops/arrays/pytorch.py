"""PyTorch tensors, read directly: their DLPack export costs more than a launch does."""

from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import torch
from torch._C._dynamo.guards import _empty_strided_cuda
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from harness.gpu.program import launcher
from harness.ops.arrays.dlpack import dense_strides
from harness.ops.arrays.library import HOST, Allocator, NotPlainError, Scratch, View
from harness.spec.dtypes import DTYPES, DType

TORCH_DTYPES = {dtype: getattr(torch, dtype.numpy_name) for dtype in DTYPES.values()}
_NO_DISPATCH = torch.Tensor.__torch_dispatch__


class PyTorch:
    has_streams = True

    def __init__(self) -> None:
        # The public `current_stream` builds a Python object, at ten times the cost.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
        )

    def inspect(self, array: Any, stream: int) -> View:
        if type(array).__torch_dispatch__ is not _NO_DISPATCH:
            raise NotPlainError(
                f"is a {type(array).__name__}, which defines its own operations: pass a plain "
                "tensor, such as a DTensor's `to_local()`, or use `harness.torch`"
            )
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None:
            raise NotPlainError("has a tangent, which would be lost: use `harness.torch`")
        dtype = array.dtype
        if array.is_neg() or (dtype.is_complex and array.is_conj()):  # memory has the other sign
            array = array.resolve_neg().resolve_conj()
        try:
            storage, gpu = array.untyped_storage(), array.get_device() if array.is_cuda else HOST
            start, layout = storage.data_ptr(), (array.shape, array.stride(), dtype, gpu)
            return array.data_ptr(), layout, start and start + storage.nbytes(), array
        except RuntimeError:
            raise NotPlainError(
                "is sparse, nested or inside a `torch.func` transform, so it is not one strided "
                "block of memory: pass a dense tensor, or use `harness.torch`"
            ) from None

    def require_writable(self, array: Any) -> None:
        if array.is_neg() or array.is_conj():
            raise NotPlainError("is a lazily negated or conjugated view: pass a plain tensor")

    def note_write(self, array: Any) -> None:
        increment_version(array)  # or a backward pass would use it as if it were what it saved

    def current_stream(self, gpu: int) -> int:
        return self._raw_stream(gpu)

    def using_stream(self, gpu: int, stream: int) -> AbstractContextManager[object]:
        if stream == 0:
            return torch.cuda.stream(torch.cuda.default_stream(gpu))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, gpu))

    def empty(
        self, like: Any, shape: tuple[int, ...], dtype: DType | None, stream: int
    ) -> tuple[Any, int]:
        array = like.new_empty(shape, dtype=TORCH_DTYPES[dtype]) if dtype else like.new_empty(shape)
        return array, _address_of_new(array)

    def allocator(self, like: Any, shape: tuple[int, ...], dtype: DType | None) -> Allocator:
        _introduce_to_launcher()
        return allocator(shape, TORCH_DTYPES[dtype] if dtype else like.dtype, like.get_device())

    def scratch(self, like: Any, size: int, stream: int) -> Scratch:
        owner = [like.new_empty(size, dtype=torch.uint8)]
        return _address_of_new(owner[0]), owner.clear


def allocator(shape: tuple[int, ...], dtype: torch.dtype, gpu: int) -> Allocator:
    layout = tuple(shape), dense_strides(shape)
    if gpu:  # its context can be current while PyTorch's device is still GPU 0
        return partial(torch.empty_strided, *layout, dtype=dtype, device=torch.device("cuda", gpu))
    # As Inductor allocates: `torch.empty` spends longer on its arguments than a launch takes.
    return partial(_empty_strided_cuda, *layout, dtype)


@cache
def _introduce_to_launcher() -> None:
    tensor = torch.Tensor
    if table := getattr(tensor, "__dlpack_c_exchange_api__", None):  # from PyTorch 2.10
        launcher().bind_pytorch(
            table, tensor, torch.nn.Parameter, forward_ad, torch._C._increment_version
        )


def _address_of_new(array: Any) -> int:
    """A mode such as `FakeTensorMode` can make even a new tensor one with no memory."""
    if type(array).__torch_dispatch__ is not _NO_DISPATCH:
        raise TypeError(f"a mode makes new tensors {type(array).__name__}s: use `harness.torch`")
    return array.data_ptr()


PYTORCH = PyTorch()
