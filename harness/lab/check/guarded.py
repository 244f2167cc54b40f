"""A matrix in device memory, with NaN in its padding and on both sides."""

from harness.gpu.memory import Buffer
from harness.gpu.stream import Stream
from harness.lab.check.kernels import ERASED, view_of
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
        self.address = self.buffer.address + _GUARD_BYTES + first
        self.view = view_of(matrix, self.address)
        self.buffer.fill(ERASED, stream)
