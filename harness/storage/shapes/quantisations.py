"""The cells that give a row block scales or 4-bit weights."""

import re
from collections.abc import Mapping
from dataclasses import replace

from harness.spec import A, B, BlockScales, Problem, Unsupported
from harness.spec.aspects.aspect import UNQUANTISED
from harness.spec.aspects.block_scales import SCALES_OF, rows_sharing
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.packed_weights import (
    GROUPS,
    INT4,
    MXFP4,
    MXFP4_PACKING,
    PackedWeights,
    Packing,
)
from harness.spec.dtypes import BF16, FP16, FP32, INT32, UINT8
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.storage.shapes import values

Cells = Mapping[str, str]

COLUMN, FP8_BLOCK = "quantisation", "fp8_block"
_OF_ANY_PACKING = ("group_size", "reordered", "weight_transposed")
_TAKES = {
    FP8_BLOCK: ("scale_a", "scale_b", "scale_down"),
    INT4: (*_OF_ANY_PACKING, "zeros", "scale_dtype"),
    MXFP4: _OF_ANY_PACKING,
}
NAMES = tuple(_TAKES)
SETTINGS = (*_TAKES[INT4], "scale_down")  # which mean nothing in a table without the column
_SPELLINGS = {values.squeezed(name): name for name in NAMES} | {"blockscaled": FP8_BLOCK}
_NEUTRAL = ("none", "default", *values.FALSE)
_BY_ROW, _SQUARE = "1x128", "128x128"
_WEIGHTS = {B: "b", Operand.DOWN: "down"}


def name_in(cells: Cells) -> str | None:
    """None for a row with no scales along K."""
    text = cells.get(COLUMN, "none")
    if text.lower() in _NEUTRAL or text == cells.get("dtype", "fp16"):
        return None
    if values.squeezed(text) not in _SPELLINGS:
        raise InputError(
            f"{COLUMN} is {values.quoted(text)}: use {', '.join(NAMES)} or none; if the column "
            "means something else, add the word 'note' to its name"
        )
    return _SPELLINGS[values.squeezed(text)]


def quantised(problem: Problem, cells: Cells) -> Problem:
    """With its quantisation, and every operand in its usual layout."""
    name = name_in(cells)
    for column in (*SETTINGS, *("scale_a", "scale_b", "fast_accum") * bool(name)):
        if (
            column not in _TAKES.get(name or "", ())
            and cells.get(column, "0").lower() not in _NEUTRAL
        ):
            raise InputError(
                f"{column} is {values.quoted(cells[column])}, but {COLUMN} is {name or 'empty'}: "
                f"change the {COLUMN}, or leave that cell empty"
            )
    if name is None:
        return problem
    if problem.up or isinstance(problem.grouping, DepthGroups):
        raise Unsupported(f"{name} in a gated product, or in groups along K")
    takes_fp8 = name == FP8_BLOCK and not isinstance(problem.grouping, Experts)
    if problem.dtype not in (FP16, BF16) and not (takes_fp8 and problem.dtype.is_fp8):
        types = "fp16, bf16, e4m3 or e5m2" if takes_fp8 else "fp16 or bf16"
        raise InputError(f"dtype is the activations' type: with {name} here, use {types}")
    return _block_scaled(problem, cells) if name == FP8_BLOCK else _packed(problem, name, cells)


def _block_scaled(problem: Problem, cells: Cells) -> Problem:
    problem = problem.with_aspects(BlockScales())
    for operand, scales in SCALES_OF.items():
        if (text := cells.get(column := scales.name.lower())) is None:
            continue
        if operand not in problem.operands:
            values.choice(column, text, ("none",))
        elif operand == A:  # a 16-bit one gets its scales on the way
            values.choice(column, text, (_BY_ROW, "none")[: 2 - problem.dtype.is_fp8])
        elif values.choice(column, text, (_SQUARE, _BY_ROW)) == _BY_ROW:
            weight, square = problem.operands[operand], problem.operands[scales]
            problem = problem.with_operands({scales: _like(square, weight.rows, square.cols)})
    return problem


def _packed(problem: Problem, name: str, cells: Cells) -> Problem:
    for weight in _WEIGHTS.values():
        for column in (f"{weight}_{part}" for part in ("dtype", "order", "pitch", "strides")):
            if column in cells:
                raise InputError(f"a packed weight has one type and layout: leave {column} empty")
    sizes = [str(size) for size in GROUPS[name]]
    group = values.choice(
        "group_size", cells.get("group_size", sizes[-1]).removesuffix(".0"), sizes
    )
    has_zeros, is_reordered, is_transposed = (
        values.flag(column, cells.get(column, "0"))
        for column in ("zeros", "reordered", "weight_transposed")
    )
    packing = MXFP4_PACKING
    if name == INT4:
        scales = values.dtype("scale_dtype", cells.get("scale_dtype", problem.dtype.name))
        if scales not in (FP16, BF16, FP32):
            raise InputError(f"scale_dtype is {scales}: use fp16, bf16 or fp32")
        packing = Packing(INT4, int(group), scales, has_zeros)
    if isinstance(problem.grouping, Experts) and (is_reordered or is_transposed):
        raise Unsupported("an expert layer with reordered or transposed packed weights")
    weights = {o: m.T if is_transposed else m for o, m in problem.operands.items() if o in _WEIGHTS}
    order = Matrix.dense(1, weights[B].cols, INT32) if is_reordered else None
    data = {
        operand: _like(replace(weight, dtype=UINT8), *packing.shape_of(weight.rows, weight.cols))
        for operand, weight in weights.items()
    }
    own = PackedWeights(packing, order, is_transposed)
    return problem.with_operands(data).replace(quantisation=own)


def _like(other: Matrix, rows: int, cols: int) -> Matrix:
    return Matrix.dense(rows, cols, other.dtype).stacked(*(axis.size for axis in other.batch))


def check(problem: Problem) -> None:
    """Of what the layout columns have made of the weights and their scales."""
    is_packed = isinstance(problem.quantisation, PackedWeights)
    for operand, matrix in problem.operands.items():
        name = operand.name.lower()
        if operand in SCALES_OF.values() and matrix.dtype != FP32:
            raise InputError(f"block scales are fp32: leave {name}_dtype empty")
        if operand in _WEIGHTS and is_packed and matrix.alignment < 16:
            raise InputError(f"a packed weight lies on 16 bytes: check {name}_offset and the batch")
        if operand in _WEIGHTS and not is_packed and not matrix.dtype.is_fp8:
            raise InputError(
                f"{name}_dtype is {matrix.dtype}: {FP8_BLOCK} weights are e4m3 or e5m2"
            )


def why_not_listed(problem: Problem) -> str | None:
    own = problem.quantisation
    is_known = own == UNQUANTISED or isinstance(own, BlockScales | PackedWeights)
    return None if is_known else f"a product {own}"


def cells_of(problem: Problem) -> dict[str, str]:
    own, cells = problem.quantisation, dict[str, object]()
    if isinstance(own, BlockScales):
        cells[COLUMN] = FP8_BLOCK
        for operand in _WEIGHTS.keys() & problem.operands.keys():
            scales, rows = SCALES_OF[operand], problem.operands[operand].rows
            is_by_row = rows > 1 and rows_sharing(problem.operands[scales], rows) == 1
            cells[scales.name.lower()] = is_by_row and _BY_ROW
    if isinstance(own, PackedWeights):
        name, group, scale_dtype, has_zeros = own.packing
        cells = {
            COLUMN: name,
            "group_size": group != GROUPS[name][-1] and group,
            "zeros": has_zeros and "true",
            "scale_dtype": name == INT4 and scale_dtype != problem.dtype and scale_dtype,
            "reordered": own.order and "true",
            "weight_transposed": own.is_transposed and "true",
        }
    return {column: str(value) for column, value in cells.items() if value}


def summary_of(cells: Cells) -> list[str]:
    """Such as "int4" and "group_size 32"."""
    if COLUMN not in cells:
        return []
    return [cells[COLUMN], *(f"{x} {cells[x]}" for x in _TAKES[cells[COLUMN]] if x in cells)]


def cells_in(item: str) -> dict[str, str]:
    """The inverse of `summary_of`, for one of its items. Empty for any other text."""
    if item in NAMES:
        return {COLUMN: item}
    column, _, value = item.partition(" ")
    is_setting = column in (*SETTINGS, "scale_b") and re.fullmatch(r"true|[\dx]+|[bfp]+\d+", value)
    return {column: value} if is_setting and (column != "scale_b" or value == _BY_ROW) else {}
