"""Where the bytes of a TMA box, and of a wgmma's operand, lie in shared memory."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from harness.emulator.machine.global_memory import Buffer
from harness.emulator.machine.ordering import History, Site
from harness.emulator.program import Array
from harness.spec.tensor_map import Tiling

CHUNK = 16  # bytes that a swizzle keeps together


def swizzled(offsets: Array, swizzle: int) -> Array:
    """It depends on the address alone, and is its own inverse."""
    return offsets ^ (offsets >> 7 & max(swizzle // CHUNK - 1, 0)) << 4


class Box(NamedTuple):
    buffer: Buffer
    tiling: Tiling
    skipped: int  # bytes of the buffer before its tensor map starts
    x: int
    y: int
    outer: tuple[int, ...]  # its place in the batch
    start: int  # in shared memory

    def in_shared(self) -> Array:
        width, height = self.tiling.box
        size = width * height * self.tiling.dtype.size
        return swizzled(self.start + np.arange(0, size, CHUNK), self.tiling.swizzle)

    def in_global(self) -> tuple[Array, Array]:
        """Each chunk's offset, and how many of its bytes lie inside the matrix."""
        tiling, size = self.tiling, self.tiling.dtype.size
        along = self.x * size + np.arange(0, tiling.box[0] * size, CHUNK)
        lines = self.y + np.arange(tiling.box[1])[:, None]
        inside = (tiling.sizes[0] * size - along).clip(0, CHUNK) * (along >= 0)
        inside = inside * ((lines >= 0) & (lines < tiling.sizes[1]))
        first = self.buffer.start + self.skipped
        for at, axis in zip(self.outer, tiling.batch, strict=True):
            first, inside = first + at * axis.stride, inside * (0 <= at < axis.size)
        return (first + lines * tiling.pitch_bytes + along).ravel(), inside.ravel()

    def coordinates(self, offsets: Array) -> tuple[Array, Array]:
        """The row and the k of the elements that it put at these offsets."""
        index = (swizzled(offsets, self.tiling.swizzle) - self.start) // self.tiling.dtype.size
        y, x = self.y + index // self.tiling.box[0], self.x + index % self.tiling.box[0]
        matrix = self.buffer.matrix
        return (x, y) if matrix and matrix.is_column_major else (y, x)


class Descriptor(NamedTuple):
    """wgmma's, in bytes."""

    start: int
    leading: int
    stride: int
    swizzle: int

    @staticmethod
    def of(bits: int) -> "Descriptor":
        start, leading, stride = ((bits >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
        return Descriptor(start, leading, stride, (0, 128, 64, 32)[bits >> 62])


@lru_cache(512)
def operand_offsets(of: Descriptor, first: int, rows: int, size: int, mn_major: bool) -> Array:
    """Of each element, by row and k."""
    row, k = np.ogrid[first : first + rows, : 32 // size]
    if not mn_major:
        along = k * size if of.swizzle else k * size % CHUNK + k * size // CHUNK * of.leading
        offsets = row % 8 * (of.swizzle or CHUNK) + row // 8 * of.stride + along
    elif of.swizzle:
        run, byte = divmod(row * size, of.swizzle)
        offsets = byte + run * of.leading + k % 8 * of.swizzle + k // 8 * of.stride
    else:
        offsets = row % 8 * size + row // 8 * of.stride + k % 8 * CHUNK + k // 8 * of.leading
    return swizzled(of.start + offsets, of.swizzle)


class OperandRead(NamedTuple):
    """Every eighth k of what one warp read for one operand."""

    descriptor: Descriptor
    offsets: Array
    writers: Array
    history: History


class Multiply(NamedTuple):
    site: Site
    left: OperandRead | None  # None: from registers
    right: OperandRead


@dataclass(eq=False)
class Chain:
    """The wgmmas that one warp added into one set of sums."""

    multiplies: list[Multiply] = field(default_factory=list)
    dropped_by: Site | None = None  # a wgmma that overwrote the sums before anything read them
