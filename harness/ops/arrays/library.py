"""What every array library has in common."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from harness.spec.dtypes import DType

HOST = -1  # in place of a GPU's ordinal

# (shape, strides in elements, the library's own dtype, GPU), as a bare tuple because it is made on
# every call.
RawLayout = tuple[tuple[int, ...], tuple[int, ...], Hashable, int]


class Scratch(NamedTuple):
    address: int
    owner: Any  # the memory is given back, in stream order, when this is dropped


class Library(Protocol):
    def inspect(self, array: Any) -> tuple[int, RawLayout]:
        """The first element's address, and the layout."""

    def current_stream(self, gpu: int) -> int: ...

    def using_stream(self, gpu: int, stream: int) -> AbstractContextManager[object]:
        """Makes `stream` the current one, so that new arrays belong to it."""

    def empty(self, like: Any, shape: tuple[int, ...], dtype: DType | None) -> tuple[Any, int]:
        """A new dense array beside `like`, by default of its dtype, and its address."""

    def scratch(self, like: Any, size: int) -> Scratch:
        """Memory for the current stream alone, that a graph may capture."""
