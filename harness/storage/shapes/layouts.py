"""How one operand lies in memory, as the cells that differ from its usual layout, and back."""

from collections.abc import Mapping
from functools import lru_cache

from harness.spec.dtypes import INT32, INT64, DType
from harness.spec.errors import InputError
from harness.spec.matrix import BASE_ALIGNMENT, Axis, Matrix
from harness.spec.operands import BIAS, SCALE_A, SCALE_B, UP, A, B, C, D, Operand
from harness.storage.shapes import values

Cells = Mapping[str, str]

# What begins the names of each operand's columns.
_OF_ANY_PRODUCT = {
    A: "a", B: "b", D: "out", C: "c", UP: "up", BIAS: "bias", SCALE_A: "scale_a", SCALE_B: "scale_b"
}  # fmt: skip
_OF_A_GROUPING = ("offsets", "down", "down_bias", "expert_ids", "expert_weights", "scale_down")
NAMES = _OF_ANY_PRODUCT | {Operand[name.upper()]: name for name in _OF_A_GROUPING}
# Row-major, and then column-major. The last letter is contiguous.
ORDERS = {
    "a": ("mk", "km"),
    "b": ("nk", "kn"),
    "out": ("mn", "nm"),
    "c": ("mn", "nm"),
    "up": ("nk", "kn"),
    "down": ("kn", "nk"),
}
PARTS = ("dtype", "order", "pitch", "strides", "offset", "batch_strides")
_COLUMNS = {
    f"{name}_{part}": name in _OF_A_GROUPING or part == "batch_strides"
    for name in NAMES.values()
    for part in PARTS
    if (name in ORDERS or part not in ("order", "pitch")) and (name, part) != ("a", "dtype")
}
COLUMNS = tuple(_COLUMNS)
GROUPED_COLUMNS = tuple(column for column, needs_grouping in _COLUMNS.items() if needs_grouping)
INTEGERS = {dtype.name: dtype for dtype in (INT32, INT64)}
MAX_BYTES = 2**40
_SHARED = "shared"  # one matrix for the whole batch

_shared_matrix = lru_cache(maxsize=1024)(Matrix.strided)  # a log's shapes share their weights


def matrix_from(cells: Cells, name: str, usual: Matrix, dtype: DType, sizes: list[int]) -> Matrix:
    """`dtype` is the default, and `sizes` are the axes of the problem's batch."""

    def number(part: str, least: int) -> int:
        text = cells.get(f"{name}_{part}")
        return values.whole(f"{name}_{part}", text, least, MAX_BYTES) if text else least

    if (text := cells.get(f"{name}_dtype")) and dtype.name in INTEGERS:
        dtype = INTEGERS[values.choice(f"{name}_dtype", text.removeprefix("torch."), INTEGERS)]
    elif text:
        dtype = values.dtype(f"{name}_dtype", text)
    offset = number("offset", 0) % BASE_ALIGNMENT
    if offset % dtype.size:
        raise InputError(f"{name}_offset counts bytes: give a multiple of {dtype.size}")
    order, flipped = cells.get(f"{name}_order"), usual.is_column_major
    if text := cells.get(f"{name}_strides"):
        if order or f"{name}_pitch" in cells:
            raise InputError(f"{name}_strides replaces the order and the pitch: leave those empty")
        row, col = _strides(f"{name}_strides", text, 2, "two strides, such as '8192 2'")
    elif name not in ORDERS:
        row, col = usual.row_stride, usual.col_stride
    else:
        if order:
            flipped = values.choice(f"{name}_order", order, ORDERS[name]) == ORDERS[name][1]
        lines, length = (usual.cols, usual.rows) if flipped else (usual.rows, usual.cols)
        # Logs give any pitch at all for a single line.
        pitch = number("pitch", length) if lines > 1 else length
        row, col = (1, pitch) if flipped else (pitch, 1)
    one = _shared_matrix(usual.rows, usual.cols, dtype, row, col, offset)
    if (text := cells.get(column := f"{name}_batch_strides")) is None:
        return _stacked_as(one, usual)
    if text.lower() == _SHARED:
        return one
    wanted = f"{len(sizes)}, one for each axis of the batch, or '{_SHARED}'"
    return one.along(*map(Axis, sizes, _strides(column, text, len(sizes), wanted)))


def cells_of(name: str, matrix: Matrix, usual: Matrix, dtype: DType) -> dict[str, str]:
    parts: dict[str, object] = {"dtype": matrix.dtype if matrix.dtype != dtype else None}
    flipped = matrix.is_column_major
    lines, length = (matrix.cols, matrix.rows) if flipped else (matrix.rows, matrix.cols)
    has_gaps = lines > 1 and matrix.pitch != length
    if name in ORDERS and (matrix.is_row_major or flipped):
        parts["order"] = flipped != usual.is_column_major and ORDERS[name][flipped]
        parts["pitch"] = has_gaps and matrix.pitch
    elif _normal_strides(matrix) != _normal_strides(usual):
        parts["strides"] = f"{matrix.row_stride} {matrix.col_stride}"
    parts["offset"] = matrix.offset
    if (matrix.batch or usual.batch) and matrix != _stacked_as(matrix, usual):
        parts["batch_strides"] = " ".join(str(axis.stride) for axis in matrix.batch) or _SHARED
    return {f"{name}_{part}": str(value) for part, value in parts.items() if value}


def _normal_strides(matrix: Matrix) -> tuple[int, int]:
    normal = Matrix.strided(matrix.rows, matrix.cols, INT32, matrix.row_stride, matrix.col_stride)
    return normal.row_stride, normal.col_stride


def _stacked_as(one: Matrix, usual: Matrix) -> Matrix:
    """Along the axes of `usual`, each matrix straight after the last line of the one before."""
    stride = max((size * abs(step) for size, step in one.axes[-2:] if size > 1), default=1)
    axes = []
    for size, _ in reversed(usual.batch):
        axes.append(Axis(size, stride))
        stride *= size
    return one.along(*reversed(axes))


def _strides(name: str, text: str, count: int, wanted: str) -> list[int]:
    if len(parts := text.split()) != count:
        raise InputError(f"{name} is {values.quoted(text)}: give {wanted}")
    return [
        values.whole(name, part.removeprefix("-"), 0, MAX_BYTES) * (-1 if part[0] == "-" else 1)
        for part in parts
    ]
