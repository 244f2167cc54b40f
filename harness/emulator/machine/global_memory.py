"""The arrays in global memory, each with the bytes that a kernel may touch."""

from collections import defaultdict

import numpy as np

from harness.emulator.findings import Counts, Fault, FaultError, Finding
from harness.emulator.machine.ordering import LAUNCH_BEFORE, Site
from harness.emulator.program import FIRST_ARRAY, WINDOW_BITS, Array, middle_of
from harness.emulator.ptx import Instruction
from harness.spec.arithmetic import round_up
from harness.spec.dtypes import numpy_dtype_named
from harness.spec.matrix import BASE_ALIGNMENT, Axis, Matrix

GUARD = 0xFF  # a NaN in every type
SECTOR_BYTES, LINE_BYTES = 32, 128
_VECTOR_BYTES = 16


def elements_in(memory: bytes | bytearray | Array, first: int, matrix: Matrix) -> Array:
    """A view, in the matrix's own type and with its batch's axes first. Its first element lies
    `first` bytes into the memory."""
    dtype, shape = numpy_dtype_named(matrix.dtype.numpy_name), [size for size, _ in matrix.axes]
    strides = [stride * dtype.itemsize for _, stride in matrix.axes]
    return np.ndarray(shape, dtype, memory, first, strides)


class Buffer:
    """Offsets count from `data[0]`. The guard byte fills all that is not an element."""

    def __init__(
        self, name: str, window: int, layout: Matrix | int, writable: bool, is_set: bool
    ) -> None:
        self.name, self.writable = name, writable
        self.matrix = layout if isinstance(layout, Matrix) else None
        low, high = layout.extent if isinstance(layout, Matrix) else (0, layout)
        self.start = round_up(-low, BASE_ALIGNMENT) + (self.matrix.offset if self.matrix else 0)
        self.low, self.high = self.start + low, self.start + high
        self.base = middle_of(window)
        self.data = np.full(round_up(self.high + 1, BASE_ALIGNMENT), GUARD, np.uint8)
        self.is_element = np.zeros(len(self.data), bool)
        if self.matrix:
            first = self.element_offsets().reshape(-1, 1)
            self.is_element[first + np.arange(self.matrix.dtype.size)] = True
        else:
            self.is_element[: self.high] = True
        self.is_set = is_set
        self.writers = np.zeros(len(self.data) * writable, np.int32)  # in `GlobalMemory.stores`
        self.earlier_writers = np.zeros_like(self.writers)

    @property
    def address(self) -> int:
        return self.base + self.start

    def element_offsets(self) -> Array:
        assert self.matrix
        size = self.matrix.dtype.size
        along = np.ix_(*(np.arange(count) * stride * size for count, stride in self.matrix.axes))
        return sum(along, np.array(self.start))

    def elements(self) -> Array:
        assert self.matrix
        return elements_in(self.data, self.start, self.matrix)

    def place(self, offset: int) -> str:
        matrix, byte = self.matrix, offset - self.start
        if not matrix or not (matrix.is_row_major or matrix.is_column_major):
            return f"byte {byte:,} of {self.name}, which has {self.high - self.low:,}"
        element, index = byte // matrix.dtype.size, [0] * len(matrix.axes)
        for axis, (_, stride) in sorted(enumerate(matrix.axes), key=_outermost_first):
            if stride > 0:
                index[axis], element = divmod(element, stride)
        shape = "x".join(str(size) for size, _ in matrix.axes)
        return f"{self.name}{index}, and {self.name} is {shape}"


def _outermost_first(numbered: tuple[int, Axis]) -> tuple[int, int]:
    return -numbered[1].stride, numbered[1].size


class GlobalMemory:
    def __init__(self) -> None:
        self.buffers: dict[int, Buffer] = {}  # by window
        self.counts: dict[Instruction, Counts] = defaultdict(Counts)  # of the running launch
        self.stores: dict[int, Site] = {}
        self.stores_before_launch = 0
        self.doubts: dict[object, Finding] = {}  # reads that matter only if the result is wrong

    def allocate(self, name: str, layout: Matrix | int, writable: bool, is_set: bool) -> Buffer:
        window = max([FIRST_ARRAY - 1, *self.buffers]) + 1
        self.buffers[window] = Buffer(name, window, layout, writable, is_set)
        return self.buffers[window]

    def buffer_at(self, address: int) -> Buffer:
        if buffer := self.buffers.get(address >> WINDOW_BITS):
            return buffer
        null = " A pointer is null where the problem has no such operand." * (0 <= address < 2**32)
        raise FaultError(Fault.OUT_OF_BOUNDS, f"address {address:#x} lies in no array.{null}")

    def read(self, buffer: Buffer, offsets: Array, size: int, site: Site) -> Array:
        listed = offsets.tolist()
        # An aligned vector that holds one element cannot cross into another page.
        low, high = buffer.low & -_VECTOR_BYTES, round_up(buffer.high, _VECTOR_BYTES)
        if min(listed) < low or max(listed) + size > high:
            outside = next(offset for offset in listed if not low <= offset <= high - size)
            raise FaultError(Fault.OUT_OF_BOUNDS, f"it reads {buffer.place(outside)}.")
        if buffer.base >> WINDOW_BITS >= FIRST_ARRAY:
            _check_launch_before(buffer, site)
            counts, sectors = self._counted(site, listed)
            counts.global_bytes_read += size * len(listed)
            counts.global_sectors_read += sectors
            if not buffer.is_set and not (written := buffer.writers.take(offsets)).all():
                self._doubt(site, buffer, listed[written.argmin()], "Nothing has written it")
            elif not (inside := buffer.is_element.take(offsets)).all():
                self._doubt(site, buffer, listed[inside.argmin()], "That is padding")
        return buffer.data.reshape(-1, size).take(offsets // size, axis=0)

    def write(self, buffer: Buffer, offsets: Array, values: Array, site: Site) -> None:
        listed, size = offsets.tolist(), values.shape[1]
        if not buffer.writable:
            raise FaultError(Fault.OUT_OF_BOUNDS, f"it writes to {buffer.name}, which is an input.")
        _check_launch_before(buffer, site)
        touched = offsets[:, None] + np.arange(size)
        inside = buffer.is_element.take(touched, mode="clip") & (touched >= 0)
        if not inside.all():
            place = buffer.place(int(touched[~inside][0]))
            raise FaultError(Fault.OUT_OF_BOUNDS, f"it writes {place}.")
        counts, sectors = self._counted(site, listed)
        counts.global_bytes_written += size * len(listed)
        counts.global_sectors_written += sectors
        self.stores[len(self.stores) + 1] = site
        buffer.earlier_writers[touched] = buffer.writers.take(touched)
        buffer.data[touched], buffer.writers[touched] = values, len(self.stores)

    def _counted(self, site: Site, offsets: list[int]) -> tuple[Counts, int]:
        """Counts a request's lines. Returns its instruction's counts, and its sectors."""
        counts, sectors = self.counts[site.instruction], {at // SECTOR_BYTES for at in offsets}
        counts.global_lines += len({sector * SECTOR_BYTES // LINE_BYTES for sector in sectors})
        return counts, len(sectors)

    def _doubt(self, site: Site, buffer: Buffer, offset: int, why: str) -> None:
        if site.instruction not in self.doubts:
            message = f"it reads {buffer.place(offset)}. {why}."
            self.doubts[site.instruction] = Finding(Fault.UNINITIALISED, message, (site.location,))


def _check_launch_before(buffer: Buffer, site: Site) -> None:
    if not site.actor.clock[LAUNCH_BEFORE]:
        raise FaultError(
            Fault.EARLY_ACCESS,
            f"it touches {buffer.name} while the launch before may still be running. In a "
            "dependent launch, griddepcontrol_wait (griddepcontrol.wait) must come first.",
        )
