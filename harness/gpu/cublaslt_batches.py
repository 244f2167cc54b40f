"""cuBLASLt's strided batches: the only grouping that it is given."""

import ctypes

from nvmath.bindings import cublasLt as lt  # noqa: N813

from harness.spec.aspects.batch import Batch
from harness.spec.matrix import Matrix
from harness.spec.problem import Problem

_MOST_PRODUCTS = 2**31 - 1


def why_not_strided(problem: Problem) -> str | None:
    """For a problem that has an aspect."""
    if others := [aspect for aspect in problem.aspects if not isinstance(aspect, Batch)]:
        return f"cuBLASLt is given no product {others[0]}"
    if len(problem.d.batch) != 1 or not 1 <= problem.grouping.products <= _MOST_PRODUCTS:
        return f"cuBLASLt takes a batch along one axis, of 1 to {_MOST_PRODUCTS:,} products"
    if any(batch_stride(matrix) < 0 for matrix in problem.operands.values()):
        return "cuBLASLt takes no batch that runs backwards"
    if any(scale.size > 1 for scale in (problem.scale_a, problem.scale_b) if scale):
        return "cuBLASLt is given only one scale an operand for a whole batch"
    return None


def batch_stride(matrix: Matrix) -> int:
    """In elements. It is 0 for a matrix that every product shares."""
    return matrix.batch[0].stride if matrix.batch else 0


def set_batch(layout: int, matrix: Matrix, products: int) -> None:
    """Every layout of a call must have the same count."""
    settings: dict[str, ctypes.c_int32 | ctypes.c_int64] = {
        "BATCH_COUNT": ctypes.c_int32(products),
        "STRIDED_BATCH_OFFSET": ctypes.c_int64(batch_stride(matrix)),
    }
    for name, value in settings.items():
        place = ctypes.addressof(value), ctypes.sizeof(value)
        lt.matrix_layout_set_attribute(layout, lt.MatrixLayoutAttribute[name], *place)
