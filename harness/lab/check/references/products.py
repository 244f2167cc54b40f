"""cuBLASLt's fp32 sums for one group after another, on aligned copies of its two factors."""

from collections.abc import Callable

from harness.gpu.cublaslt import WORKSPACE_BYTES, Call, Matmul
from harness.gpu.memory import Buffer
from harness.lab.check.guarded import Guarded
from harness.lab.check.kernels import LabKernels
from harness.lab.check.view import View, view_of
from harness.spec import A, B, D, Problem
from harness.spec.aspects.batch import Batch
from harness.spec.dtypes import FP16, FP32, DType
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand, address_list

_MOST_IN_A_CALL = 2**15  # of a batch: many of cuBLASLt's kernels count it in 16 bits

# Writes the numbers that a factor stands for into a view of its shape, whatever format holds them.
Factor = Callable[[View], None]


class Products:
    def __init__(self, kernels: LabKernels, dtype: DType) -> None:
        self._kernels = kernels
        self._dtype = FP16 if dtype.is_fp8 else dtype  # which holds every fp8 value
        self._workspace, self._copies = Buffer(WORKSPACE_BYTES), {A: Buffer(0), B: Buffer(0)}
        self._calls: dict[tuple[int, ...], Call] = {}

    def copy_of(self, source: View) -> Factor:
        return lambda target: self._kernels.copy(source, target)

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
        for first in range(0, batch, _MOST_IN_A_CALL):
            call = self._call(m, n, k, min(_MOST_IN_A_CALL, batch - first))
            places = {operand: start + first * steps[operand] for operand, start in starts.items()}
            call(address_list(places, self._workspace.address), self._kernels.stream.handle)

    def _written(self, side: Operand, factor: Factor, matrix: Matrix) -> int:
        size = matrix.rows * matrix.pitch * matrix.dtype.size
        if size > self._copies[side].size:
            self._kernels.stream.synchronize()  # an earlier product may still read the old one
            self._copies[side] = Buffer(size)
        factor(view_of(matrix, self._copies[side].address))
        return self._copies[side].address

    def _call(self, m: int, n: int, k: int, batch: int) -> Call:
        if (m, n, k, batch) not in self._calls:
            shapes = (m, k, self._dtype), (n, k, self._dtype), (m, n, FP32)
            a, b, d = (Matrix.aligned(*shape) for shape in shapes)
            problem = Problem(m, n, k, a, b, d)
            if batch > 1:
                a, b, d = (x.along(Axis(batch, x.rows * x.pitch)) for x in (a, b, d))
                problem = Problem(m, n, k, a, b, d, grouping=Batch((batch,)))
            matmul = Matmul(problem, self._kernels.device)
            self._calls[m, n, k, batch] = matmul.candidates(1, exact_sums=True)[0]
        return self._calls[m, n, k, batch]
