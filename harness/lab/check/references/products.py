"""cuBLASLt's fp32 sums for one group after another, on aligned copies of its two factors."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

from harness.gpu.cublaslt import WORKSPACE_BYTES, Call, Matmul
from harness.gpu.memory import Buffer
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import Copy, LabKernels
from harness.lab.check.view import View, view_of
from harness.spec import A, B, D, Problem
from harness.spec.aspects.batch import Batch
from harness.spec.dtypes import FP32, DType
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand, address_list

_MOST_IN_A_CALL = 2**15  # of a batch: many of cuBLASLt's kernels count it in 16 bits
_LONGEST_SIDE = 2**20  # so that a count of tiles fits them too

# Writes a factor's numbers into a view of its shape.
Factor = Callable[[View], None]


class Products:
    def __init__(self, kernels: LabKernels, dtype: DType) -> None:
        self._kernels, self._dtype = kernels, dtype
        self._workspace, self._copies = Buffer(WORKSPACE_BYTES), {A: Buffer(0), B: Buffer(0)}
        self._calls: dict[tuple[int, ...], Call] = {}

    def copy_of(self, source: View, to_tf32: bool = False) -> Factor:
        return lambda target: self._kernels.launch("copy", Copy(source, target, to_tf32))

    def multiply(
        self, a: Factor, b: Factor, k: int, sums: Guarded, rows: range, batch: int = 1
    ) -> None:
        """Into those rows of `sums`, which is aligned. A batch's products lie one under another."""
        m, n = len(rows) // max(batch, 1), sums.matrix.cols
        if 0 in (m, n, k):
            return
        pitch_bytes = Matrix.aligned(1, k, self._dtype).pitch * self._dtype.size
        row_bytes = sums.matrix.pitch * FP32.size
        starts = {
            A: self._written(A, a, Matrix.aligned(batch * m, k, self._dtype)),
            B: self._written(B, b, Matrix.aligned(batch * n, k, self._dtype)),
            D: sums.address + rows.start * row_bytes,
        }
        steps = {A: m * pitch_bytes, B: n * pitch_bytes, D: m * row_bytes}
        for (first, count), (top, height), (left, width) in product(
            _cut(batch, _MOST_IN_A_CALL), _cut(m, _LONGEST_SIDE), _cut(n, _LONGEST_SIDE)
        ):
            within = {
                A: top * pitch_bytes,
                B: left * pitch_bytes,
                D: top * row_bytes + left * FP32.size,
            }
            places = {o: start + first * steps[o] + within[o] for o, start in starts.items()}
            call = self._call((height, width, k), (m, n), count)
            call(address_list(places, self._workspace.address), self._kernels.stream.handle)

    def _written(self, side: Operand, factor: Factor, matrix: Matrix) -> int:
        size = matrix.rows * matrix.pitch * matrix.dtype.size
        if size > self._copies[side].size:
            self._kernels.stream.synchronize()  # an earlier product may still read the old one
            self._copies[side] = Buffer(size)
        factor(view_of(matrix, self._copies[side].address))
        return self._copies[side].address

    def _call(self, shape: tuple[int, int, int], whole: tuple[int, int], batch: int) -> Call:
        """For that part of each of the products, whose own M and N are `whole`."""
        if (key := (*shape, *whole, batch)) not in self._calls:
            (m, n, k), (all_rows, all_cols) = shape, whole
            a, b = (Matrix.aligned(rows, k, self._dtype) for rows in (m, n))
            d = replace(Matrix.aligned(m, all_cols, FP32), cols=n)
            problem = Problem(m, n, k, a, b, d)
            if batch > 1:
                heights = zip((a, b, d), (all_rows, all_cols, all_rows), strict=True)
                a, b, d = (x.along(Axis(batch, rows * x.pitch)) for x, rows in heights)
                problem = Problem(m, n, k, a, b, d, grouping=Batch((batch,)))
            matmul = Matmul(problem, self._kernels.device)
            self._calls[key] = matmul.candidates(1, exact_sums=True)[0]
        return self._calls[key]


def _cut(length: int, most: int) -> list[tuple[int, int]]:
    """Where each piece starts, and its length."""
    return [(start, min(most, length - start)) for start in range(0, length, most)]
