"""What `recall`, in native/launcher.c, needs to repeat a call with no Python."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from harness.ops.arrays.library import Library
from harness.spec.arithmetic import ceil_div
from harness.spec.dtypes import FP32, DType
from harness.spec.matrix import BASE_ALIGNMENT

_MOST_ADDRESSES = 40
_SPANS = struct.Struct(f"{1 + 2 * _MOST_ADDRESSES}q")

Extent = tuple[int, int, int]  # an operand, and the bytes that it spans round its first element
Entry = tuple[object, ...]


class Launches(Protocol):
    """All that the launcher takes of a `Program`."""

    @property
    def code(self) -> bytes: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def owners(self) -> object: ...


class Output(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType | None = None  # None is the first argument's
    may_be: int = -1  # the one input that may be the very same array


def entry_for(
    launches: Launches, extents: Iterable[Extent], output: Output, library: Library, first: Any
) -> Entry | None:
    """None for a library whose arrays the launcher cannot allocate."""
    if (new_output := library.allocator(first, output.shape, output.dtype)) is None:
        return None
    spans = [0] * (2 * _MOST_ADDRESSES)
    for operand, *extent in extents:
        spans[2 * operand : 2 * operand + 2] = extent
    words = ceil_div(launches.workspace_bytes + BASE_ALIGNMENT, FP32.size)
    return (
        launches.code,
        _SPANS.pack(output.may_be, *spans),
        new_output,
        library.allocator(first, (words,), FP32) if launches.workspace_bytes else None,
        launches.owners,
    )
