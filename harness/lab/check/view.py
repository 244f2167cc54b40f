"""An array as the lab's kernels take it."""

from ctypes import Structure, c_int, c_int64, c_uint64

from harness.spec.dtypes import DTYPES, FP32, DType
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix

_MOST_AXES = 5
_Axes = c_int64 * _MOST_AXES


class View(Structure):
    """Mirrors `View` in view.cuh. One with no data is an operand that the problem lacks."""

    _fields_ = (
        ("data", c_uint64),
        *((name, c_int64) for name in ("rows", "cols", "row_stride", "col_stride")),
        *((name, c_int) for name in ("type", "axes")),
        *((name, _Axes) for name in ("sizes", "strides")),
        ("row_of", c_uint64),
    )


def view_of(matrix: Matrix, address: int, row_of: int = 0) -> View:
    """`row_of` is the address of an int32 for each of the view's rows: the one that it reads."""
    if len(batch := [axis for axis in reversed(matrix.batch) if axis.size != 1]) > _MOST_AXES:
        raise InputError(f"the checker takes a batch of up to {_MOST_AXES} axes: merge some")
    return View(
        address, matrix.rows, matrix.cols, matrix.row_stride, matrix.col_stride,
        type_number(matrix.dtype), len(batch),
        _Axes(*(axis.size for axis in batch)), _Axes(*(axis.stride for axis in batch)), row_of,
    )  # fmt: skip


def type_number(dtype: DType) -> int:
    """The kernels never read integers as numbers, so those pass for fp32."""
    return list(DTYPES).index(dtype.name if dtype.name in DTYPES else FP32.name)
