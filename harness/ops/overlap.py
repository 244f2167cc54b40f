"""An output must not share memory with an input, or with itself."""

import math
from types import SimpleNamespace

import numpy as np

from harness.spec.matrix import Matrix

_MOST_WORK = 100_000  # the exact question is NP-hard; past this, assume the worst


def overlaps(first: Matrix, first_address: int, second: Matrix, second_address: int) -> bool:
    """Exactly, so that two column blocks of one array are not mistaken for each other."""
    views = _phantom(first, first_address), _phantom(second, second_address)
    try:
        return bool(np.shares_memory(*views, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(matrix: Matrix) -> bool:
    if matrix.size == 0:
        return False
    if matrix.batch:
        return not _nests(matrix)
    down, across = abs(matrix.row_stride), abs(matrix.col_stride)
    if down == 0 or across == 0:  # in normal form, only an extent above 1 keeps a stride of 0
        return True
    common = math.gcd(down, across)
    return across // common < matrix.rows and down // common < matrix.cols


def _nests(matrix: Matrix) -> bool:
    """Whether each axis steps over all that the finer ones reach, as in a slice or permutation."""
    reach = 0
    for stride, size in sorted((abs(stride), size) for size, stride in matrix.axes if size > 1):
        if stride <= reach:
            return False
        reach += (size - 1) * stride
    return True


def _phantom(matrix: Matrix, address: int) -> np.ndarray:
    """An array at a device address, for NumPy to reason about. It must never be read."""
    return np.asarray(SimpleNamespace(__array_interface__=matrix.array_interface(address, 3)))
