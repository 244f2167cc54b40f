"""A matrix in device memory, with NaN in its padding and on both sides."""

from harness.emulator.program import Array
from harness.gpu.memory import Buffer
from harness.gpu.stream import Stream
from harness.lab.check import on_host
from harness.lab.check.kernels import ERASED
from harness.lab.check.view import View, view_of
from harness.spec.arithmetic import round_up
from harness.spec.matrix import BASE_ALIGNMENT, Matrix

_GUARD_BYTES = 1 << 16


def footprint(matrix: Matrix) -> tuple[int, int]:
    """The size of an aligned region that holds the matrix, and its first element's place in it."""
    low, high = matrix.extent
    first = round_up(-low, BASE_ALIGNMENT) + matrix.offset
    return round_up(first + high, BASE_ALIGNMENT), first


class Guarded:
    def __init__(self, matrix: Matrix, stream: Stream) -> None:
        size, first = footprint(matrix)
        self.matrix, self.buffer = matrix, Buffer(size + 2 * _GUARD_BYTES)
        self._first, self._stream = _GUARD_BYTES + first, stream
        self.address = self.buffer.address + self._first
        self.view = view_of(matrix, self.address)
        self.buffer.fill(ERASED, stream)

    def part(self, index: int, rows: range, cols: range) -> View:
        """Of the matrix at `index` of its batch, which has one axis or none."""
        whole = self.matrix
        first = rows.start * whole.row_stride + cols.start * whole.col_stride
        first += sum(index * axis.stride for axis in whole.batch)
        part = Matrix(len(rows), len(cols), whole.dtype, whole.row_stride, whole.col_stride)
        return view_of(part, self.address + first * whole.dtype.size)

    def line_for_each(self, indices: "Guarded", length: int) -> View:
        """Of a batch of lines, such as biases: for each of the int32 `indices`, the one there."""
        lines = self.matrix
        down = sum(axis.stride for axis in lines.batch)
        across = lines.col_stride if lines.cols > 1 else 0
        picked = Matrix(indices.matrix.cols, length, lines.dtype, down, across)
        return view_of(picked, self.address, indices.address)

    def download(self) -> Array:
        return on_host.download(self.buffer, self._first, self.matrix, self._stream)

    def upload(self, values: Array) -> None:
        on_host.upload(values, self.buffer, self._first, self.matrix, self._stream)
