"""An array argument as a plan sees it: a layout with a name, and the errors that use the name."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from harness.ops.arrays.library import RawLayout
from harness.spec.dtypes import DTYPES, DType
from harness.spec.errors import InputError
from harness.spec.matrix import Axis, Matrix


def dtype_from(argument: str, given: object, allowed: Sequence[DType]) -> DType:
    """`given` is a library's dtype or scalar type, or a name."""
    name = str(getattr(given, "__name__", given)).removeprefix("torch.")
    for dtype in allowed:
        if name in (dtype.name, dtype.numpy_name):
            return dtype
    names = " or ".join(dict.fromkeys(dtype.numpy_name for dtype in allowed))
    raise TypeError(f"`{argument}` is {name}: it must be {names}")


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype_name: str  # as NumPy spells it
    gpu: int
    offset: int

    @staticmethod
    def of(name: str, layout: RawLayout, alignment: int) -> "Argument":
        shape, strides, dtype, gpu = layout
        dtype_name = str(dtype).removeprefix("torch.")
        return Argument(name, tuple(shape), tuple(strides), dtype_name, gpu, alignment)

    def dtype(self, *allowed: DType) -> DType:
        return dtype_from(self.name, self.dtype_name, allowed)

    def dtype_of_same_size(self) -> DType:
        """For an op that only moves bits."""
        bits = (
            "8"
            if self.dtype_name == "bool"
            else re.sub(r"^\D+(\d+)(_.*)?$", r"\1", self.dtype_name)
        )
        for dtype in DTYPES.values():
            if str(8 * dtype.size) == bits:
                return dtype
        raise TypeError(f"`{self.name}` is {self.dtype_name}: its elements must be 1, 2 or 4 bytes")

    def require_shape(self, shape: tuple[int, ...], why: str) -> None:
        if self.shape != shape:
            raise InputError(f"`{self.name}` has shape {self.shape}: it must be {shape}, {why}")

    def matrix(self, dtype: DType) -> Matrix:
        if len(self.shape) != 2:
            raise InputError(f"`{self.name}` has shape {self.shape}: it must have 2 dimensions")
        return self.rows(dtype)

    @property
    def leading(self) -> tuple[Axis, ...]:
        """All but its last two dimensions."""
        return tuple(map(Axis, self.shape[:-2], self.strides[:-2]))

    @property
    def last_two(self) -> "Argument":
        """One matrix of a batch. Its errors say so."""
        if len(self.shape) <= 2:
            return self
        name = f"{self.name}[{', '.join('0' * len(self.leading))}]"
        return replace(self, name=name, shape=self.shape[-2:], strides=self.strides[-2:])

    def stack(self, shape: tuple[int, int, int], dtype: DType, why: str) -> Matrix:
        """One matrix for each group."""
        self.require_shape(shape, why)
        return self.last_two.matrix(dtype).along(*self.leading)

    def lines(self, shape: tuple[int, int], dtype: DType, why: str) -> Matrix:
        """One vector for each group."""
        self.require_shape(shape, why)
        one = replace(self, shape=self.shape[1:], strides=self.strides[1:])
        return one.rows(dtype).along(Axis(self.shape[0], self.strides[0]))

    def rows(self, dtype: DType) -> Matrix:
        """With all but the last dimension merged into rows."""
        if self.offset % dtype.size:
            raise InputError(f"`{self.name}` does not start on a whole element: copy it")
        *leading, (cols, col_stride) = zip(self.shape or (1,), self.strides or (1,), strict=True)
        rows = math.prod(length for length, _ in leading)
        leading = [(length, stride) for length, stride in leading if length != 1]
        nested = all(outer == n * inner for (_, outer), (n, inner) in pairwise(leading))
        if rows and cols and not nested:
            raise InputError(
                f"the leading dimensions of `{self.name}` (shape {self.shape}, strides "
                f"{self.strides}) do not merge into rows: make it contiguous"
            )
        row_stride = leading[-1][1] if leading else cols
        return Matrix.strided(rows, cols, dtype, row_stride, col_stride, self.offset)

    def vector(self, length: int, dtype: DType, why: str) -> Matrix:
        if self.shape != (1, length):
            self.require_shape((length,), why)
        return self.rows(dtype)
