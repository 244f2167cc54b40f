"""How one operand lies in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness.spec.arithmetic import round_up
from harness.spec.dtypes import DType

BASE_ALIGNMENT = 256  # bytes; what cudaMalloc gives, and the most that any kernel cares about


class Axis(NamedTuple):
    size: int
    stride: int  # 0 where every place along it is the same matrix


@dataclass(frozen=True)
class Matrix:
    """A strided 2-D view with no address, or a batch of them. Strides count elements."""

    rows: int
    cols: int
    dtype: DType
    row_stride: int
    col_stride: int = 1
    offset: int = 0  # bytes by which the first element lies past a 256-byte boundary
    batch: tuple[Axis, ...] = ()  # the outermost first

    @staticmethod
    def strided(
        rows: int, cols: int, dtype: DType, row_stride: int, col_stride: int = 1, offset: int = 0
    ) -> "Matrix":
        """A view in normal form: the stride of an extent of 1 is free, so it gets the best one."""
        if cols <= 1 or rows == 0:
            col_stride = 1
        if rows <= 1 or cols == 0:
            row_stride = round_up(max(cols, 1), 128 // dtype.size) if col_stride == 1 else 1
        return Matrix(rows, cols, dtype, row_stride, col_stride, offset % BASE_ALIGNMENT)

    @staticmethod
    def dense(rows: int, cols: int, dtype: DType) -> "Matrix":
        return Matrix.strided(rows, cols, dtype, cols)

    @staticmethod
    def aligned(rows: int, cols: int, dtype: DType) -> "Matrix":
        """Row-major, at a 128-byte pitch."""
        return Matrix.strided(rows, cols, dtype, round_up(cols, 128 // dtype.size))

    @property
    def T(self) -> "Matrix":  # noqa: N802 - as in NumPy
        one = Matrix.strided(
            self.cols, self.rows, self.dtype, self.col_stride, self.row_stride, self.offset
        )
        return one.along(*self.batch)

    def along(self, *axes: Axis) -> "Matrix":
        """With these in place of its batch. In normal form, an axis of size 1 has a stride of 0."""
        batch = tuple(Axis(size, stride if size > 1 else 0) for size, stride in axes)
        return self if batch == self.batch else replace(self, batch=batch)

    def stacked(self, *sizes: int) -> "Matrix":
        """A batch of such dense matrices, each straight after the one before."""
        return self._stacked_like([Axis(size, 1) for size in sizes], self.rows * self.cols)

    def _stacked_like(self, batch: Sequence[Axis], stride: int) -> "Matrix":
        axes = []
        for size, moves in reversed(batch):
            axes.append(Axis(size, stride if moves else 0))
            stride *= size if moves else 1
        return self.along(*reversed(axes))

    @property
    def is_row_major(self) -> bool:
        return self.col_stride == 1 and self.row_stride >= self.cols

    @property
    def is_column_major(self) -> bool:
        return not self.is_row_major and self.row_stride == 1 and self.col_stride >= self.rows

    @property
    def pitch(self) -> int:
        """Elements from one contiguous line to the next."""
        return self.col_stride if self.is_column_major else self.row_stride

    @property
    def alignment(self) -> int:
        """The power of two, in bytes, that divides the address of every contiguous line."""
        if not (self.is_row_major or self.is_column_major):
            return self.dtype.size
        strides = math.gcd(self.pitch, *(axis.stride for axis in self.batch))
        return math.gcd(BASE_ALIGNMENT, self.offset, strides * self.dtype.size)

    @property
    def size(self) -> int:
        """Elements, of which those that a batch repeats count once."""
        sizes = (size if stride else min(size, 1) for size, stride in self.batch)
        return math.prod(sizes, start=self.rows * self.cols)

    @property
    def extent(self) -> tuple[int, int]:
        """The bytes that the view spans, as a half-open range round its first element."""
        if self.size == 0:
            return 0, 0
        reaches = [(size - 1) * stride for size, stride in self.axes]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0) + 1
        return low * self.dtype.size, high * self.dtype.size

    @property
    def axes(self) -> tuple[Axis, ...]:
        return *self.batch, Axis(self.rows, self.row_stride), Axis(self.cols, self.col_stride)

    def aligned_copy(self) -> "Matrix":
        """The same elements at a 128-byte pitch, contiguous in the same direction."""
        return self.column_major_copy() if self.is_column_major else self.row_major_copy()

    def row_major_copy(self) -> "Matrix":
        """The same elements, row-major at a 128-byte pitch."""
        one = Matrix.aligned(self.rows, self.cols, self.dtype)
        return one._stacked_like(self.batch, one.rows * one.pitch)

    def column_major_copy(self) -> "Matrix":
        """Not in normal form, where a single column would count as row-major."""
        pitch = round_up(self.rows, 128 // self.dtype.size)
        one = Matrix(self.rows, self.cols, self.dtype, 1, pitch)
        return one._stacked_like(self.batch, self.cols * pitch)

    def array_interface(self, address: int, version: int) -> dict[str, object]:
        """For NumPy's or CUDA's array interface. As integers, since neither has bf16 or fp8."""
        size = self.dtype.size
        return {
            "version": version,
            "shape": tuple(axis.size for axis in self.axes),
            "strides": tuple(axis.stride * size for axis in self.axes),
            "typestr": f"<i{size}",
            "data": (address, False),
        }
