"""TMA's view of a matrix, with the rules that the driver enforces but does not name."""

from dataclasses import dataclass

from harness.spec.dtypes import DType
from harness.spec.errors import KernelError, Unsupported
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand

MOST_BATCH_AXES = 3


def can_map_batch(matrix: Matrix) -> bool:
    strides = [axis.stride * matrix.dtype.size for axis in matrix.batch]
    return len(strides) <= MOST_BATCH_AXES and all(x % 16 == 0 and 0 <= x < 2**40 for x in strides)


@dataclass(frozen=True)
class Tiling:
    """The arguments of `cuTensorMapEncodeTiled`. Index 0 is the contiguous dimension."""

    dtype: DType
    sizes: tuple[int, int]
    pitch_bytes: int
    box: tuple[int, int]
    swizzle: int
    l2_promotion: int
    batch: tuple[Axis, ...] = ()  # dimensions 2 to 4, with strides in bytes; a box has one of each
    tf32: bool = False


@dataclass(frozen=True)
class TensorMap:
    """Lets a kernel copy boxes of `(rows, columns)` between an operand and shared memory.

    Each axis of a batch is one more coordinate, which must be 0 where the stride is.
    """

    operand: Operand
    box: tuple[int, int]
    swizzle: int = 0  # bytes: 0, 32, 64 or 128
    l2_promotion: int | None = None  # bytes that L2 fetches at a time: 64, 128 or 256
    batch: tuple[Axis, ...] | None = None  # in place of the operand's own
    tf32: bool = False  # rounds fp32 to the nearest tf32 on its way in

    def tiling(self, matrix: Matrix) -> Tiling:
        matrix = matrix if self.batch is None else matrix.along(*self.batch)
        self._check_matrix(matrix)
        sizes, box = (matrix.rows, matrix.cols), self.box
        if matrix.is_row_major:
            sizes, box = (sizes[1], sizes[0]), (box[1], box[0])
        self._check_box(box, matrix.dtype)
        # Where lines do not start on 256 bytes, the wider promotion fetches bytes nobody asked for.
        promotion = self.l2_promotion or (256 if matrix.alignment == 256 else 128)
        pitch_bytes = matrix.pitch * matrix.dtype.size
        batch = tuple(
            Axis(size, stride * matrix.dtype.size) if stride else Axis(1, pitch_bytes)
            for size, stride in matrix.batch
        )
        return Tiling(
            matrix.dtype, sizes, pitch_bytes, box, self.swizzle, promotion, batch, self.tf32
        )

    def _check_matrix(self, matrix: Matrix) -> None:
        name, pitch_bytes = self.operand.name, matrix.pitch * matrix.dtype.size
        if matrix.size == 0:
            raise Unsupported(f"TMA cannot map an empty {name}")
        if not (matrix.is_row_major or matrix.is_column_major):
            raise Unsupported(f"TMA needs the rows or the columns of {name} to be contiguous")
        if pitch_bytes % 16 or pitch_bytes >= 2**40:
            raise Unsupported(
                f"TMA needs a row pitch that is a multiple of 16 bytes, and {name}'s is "
                f"{pitch_bytes}: pad its rows to a multiple of {16 // matrix.dtype.size} elements"
            )
        if matrix.offset % 16:
            raise Unsupported(
                f"TMA needs {name} to start on a 16-byte boundary, and it starts "
                f"{matrix.offset % 16} bytes past one"
            )
        if not can_map_batch(matrix):
            raise Unsupported(
                f"TMA takes at most {MOST_BATCH_AXES} batch axes, whose strides are multiples of "
                f"16 bytes and not negative, and {name} has {matrix.batch}"
            )

    def _check_box(self, box: tuple[int, int], dtype: DType) -> None:
        inner_bytes = box[0] * dtype.size
        rules = {
            "each side of a box is 1 to 256 elements": all(1 <= side <= 256 for side in box),
            "the swizzle is 0, 32, 64 or 128 bytes": self.swizzle in (0, 32, 64, 128),
            "the L2 promotion is 64, 128 or 256 bytes": self.l2_promotion in (None, 64, 128, 256),
            "a box's contiguous side is a multiple of 16 bytes": inner_bytes % 16 == 0,
            "a box's contiguous side is no wider than the swizzle": (
                not self.swizzle or inner_bytes <= self.swizzle
            ),
        }
        for rule, holds in rules.items():
            if not holds:
                raise KernelError(
                    f"the tensor map of {self.operand.name} (box {self.box}, swizzle "
                    f"{self.swizzle}) breaks a rule of TMA: {rule}"
                )
