"""`matmul`'s two factors with their scales, in whichever format they come."""

from collections.abc import Mapping
from typing import Any

from harness.ops.arrays.argument import Argument
from harness.ops.packed_weight import Described
from harness.ops.request import Options
from harness.spec import SCALE_A, SCALE_B, A, B, BlockScales, ceil_div
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.aspects.packed_weights import PackedWeights
from harness.spec.dtypes import BF16, DTYPES, E4M3, E5M2, FP16, FP32, INT32
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

Arguments = Mapping[Operand, Argument]
_FP8_NAMES = (E4M3.numpy_name, E5M2.numpy_name)


def factors(arguments: Arguments, options: Options) -> dict[str, Any]:
    """Their part of a `Problem`'s arguments."""
    if options.packing:
        return _packed(arguments, Described.of(options.packing))
    of_a, of_b = arguments.get(SCALE_A), arguments.get(SCALE_B)
    a = arguments[A].matrix(arguments[A].dtype(*DTYPES.values()))
    is_mixed = a.dtype in (FP16, BF16) and arguments[B].dtype_name in _FP8_NAMES and bool(of_b)
    types = (E4M3, E5M2) if a.dtype.is_fp8 or is_mixed else (a.dtype,)
    b = arguments[B].matrix(arguments[B].dtype(*types)).T
    m, n, k = a.rows, b.rows, a.cols
    arguments[B].require_shape((k, n), f"since `a` has shape {(m, k)}")
    shared = {"m": m, "n": n, "k": k, "a": a, "b": b}
    by_row, by_column = _line(of_a, (m, 1)), _line(of_b, (1, n))
    if not is_mixed and bool(by_row) == bool(of_a) and bool(by_column) == bool(of_b):
        return shared | {"scale_a": by_row, "scale_b": by_column}

    blocks = ceil_div(k, BLOCK)
    shapes_a, shapes_b = [(m, blocks)], [(blocks, ceil_div(n, BLOCK)), (blocks, n)]
    for given, line, shapes, length, owner in (
        (of_a, by_row, shapes_a, m, "row of `a`"),
        (of_b, by_column, shapes_b, n, "column of `b`"),
    ):
        if given and not line and not (b.dtype.is_fp8 and given.shape in shapes):
            in_blocks = f"; or {' or '.join(map(str, shapes))}, for blocks of {BLOCK} along K"
            raise InputError(
                f"`{given.name}` has shape {given.shape}: it must be {(length,)}, one for each "
                f"{owner}, or a single value" + in_blocks * b.dtype.is_fp8
            )
    if is_mixed and of_a:
        raise InputError(f"a {a.dtype} `a` is quantised on the way, and so takes no `scale_a`")
    if not of_b or not (of_a or is_mixed):
        raise InputError("block scales on one factor need scales on the other: pass both")
    scale_a = (_over_blocks(by_row, m, blocks) if by_row else of_a.matrix(FP32)) if of_a else None
    scale_b = _over_blocks(by_column, n, blocks, True) if by_column else of_b.matrix(FP32).T
    return shared | {"quantisation": BlockScales(scale_a, scale_b)}


def single_scale(scale: Argument) -> Matrix:
    if not (line := _line(scale, (1, 1))):
        raise InputError(f"`{scale.name}` has shape {scale.shape}: it must be a single value")
    return line


def _line(scale: Argument | None, shape: tuple[int, int]) -> Matrix | None:
    """A single scale, or one for each row or column. None for any other shape."""
    if scale is None:
        return None
    dtype, length = scale.dtype(FP32), shape[0] * shape[1]
    if all(extent == 1 for extent in scale.shape):
        return Matrix.strided(1, 1, dtype, 1, 1, scale.offset)
    if scale.shape == (length, 1) == shape:
        return scale.matrix(dtype).T
    return scale.rows(dtype) if scale.shape in (shape, (length,)) else None


def _over_blocks(line: Matrix, rows: int, blocks: int, is_weight: bool = False) -> Matrix:
    """The same scales for every block of K."""
    height = ceil_div(rows, BLOCK) if is_weight and line.cols == 1 else rows
    return Matrix(height, blocks, FP32, line.col_stride * (line.cols > 1), 0, line.offset)


def _packed(arguments: Arguments, weight: Described) -> dict[str, Any]:
    a = arguments[A].matrix(arguments[A].dtype(FP16, BF16))
    k, n = weight.shape
    if k != a.cols:
        raise InputError(
            f"`b` has shape {(k, n)}: it must have {a.cols} rows, since `a` has shape "
            f"{(a.rows, a.cols)}. A linear layer is `matmul(x, packed.T)`"
        )
    if scale := arguments.get(SCALE_A) or arguments.get(SCALE_B):
        raise InputError(f"a packed weight holds its own scales: leave out `{scale.name}`")
    given = arguments.get(Operand.ORDER)
    order = given.vector(weight.k, given.dtype(INT32), "one for each k") if given else None
    quantisation = PackedWeights(weight.packing, order, is_transposed=not weight.is_transposed)
    b = weight.bytes_in(arguments[B])
    return {"m": a.rows, "n": n, "k": k, "a": a, "b": b, "quantisation": quantisation}
