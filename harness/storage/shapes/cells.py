"""A Problem as named cells of text, and back. Every format is read as cells."""

from collections.abc import Iterator, Sequence

from harness.spec import BIAS, SCALE_B, UP, B, C, D, Problem, Unsupported
from harness.spec.aspects.aspect import SINGLE, UNQUANTISED
from harness.spec.dtypes import FP32
from harness.spec.errors import InputError
from harness.spec.formats import Granularity, Numerics
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.problem import MAX_EXTENT
from harness.storage.shapes import groupings, layouts, quantisations, values
from harness.storage.shapes.layouts import NAMES, ORDERS, Cells
from harness.storage.shapes.shape_list import Call, why_not_listed

OPTIONAL_COLUMNS = (
    *groupings.COLUMNS,
    *(quantisations.COLUMN, *quantisations.SETTINGS),
    *layouts.COLUMNS,
    *("alpha", "beta", "scale_a", "scale_b", "fast_accum"),
)
_IN_THE_OUTPUTS_TYPE = (C, BIAS)


def cells_of(problem: Problem) -> dict[str, str]:
    """The optional cells that the problem needs: those that differ from the defaults.

    With them comes a dtype that is not the inputs' own, as tf32 is not.
    """
    if reason := why_not_listed(problem):
        raise InputError(f"a shape list cannot describe {reason}: leave it out")
    cells = groupings.cells_of(problem) | quantisations.cells_of(problem)
    if problem.numerics.tf32:
        cells["dtype"] = values.TF32
    if problem.alpha != 1:
        cells["alpha"] = repr(float(problem.alpha)).removesuffix(".0")
    if problem.beta:
        cells["beta"] = repr(float(problem.beta)).removesuffix(".0")
    for name, scale in (("scale_a", problem.scale_a), ("scale_b", problem.scale_b)):
        if Granularity.of(scale) != _usual_scales(problem):
            cells[name] = Granularity.of(scale)
    if problem.fast_accum:
        cells["fast_accum"] = "true"
    shape = problem.m, problem.n, problem.k
    usual = _dense(shape, problem.epilogue, {**cells, "dtype": problem.dtype.name})
    for operand, like in _laid_out(usual).items():
        if (matrix := problem.operands.get(operand)) and (operand, matrix) != (UP, problem.b):
            dtype = problem.d.dtype if operand in _IN_THE_OUTPUTS_TYPE else like.dtype
            cells |= layouts.cells_of(NAMES[operand], matrix, like, dtype)
    if problem.up and problem.up != problem.b and not _describes(cells, "up"):
        cells["up_order"] = ORDERS["up"][0]  # or it would follow B
    return cells


def call_from(cells: Cells) -> Call:
    try:
        return _problem(cells)
    except Unsupported as reason:
        return str(reason)


def _problem(cells: Cells) -> Problem:
    shape = [values.whole(name, cells[name], 1, MAX_EXTENT) for name in "mnk"]
    epilogue = values.epilogue(cells.get("epilogue", "none"))
    usual = _dense(shape, epilogue, cells)
    sizes = [axis.size for axis in usual.d.batch or usual.b.batch]
    matrices: dict[Operand, Matrix] = {}
    for operand, like in _laid_out(usual).items():
        dtype = matrices[D].dtype if operand in _IN_THE_OUTPUTS_TYPE else like.dtype
        matrices[operand] = layouts.matrix_from(cells, NAMES[operand], like, dtype, sizes)
    if usual.up and not _describes(cells, "up"):
        matrices[UP] = matrices[B]
    d = matrices[D]
    if "beta" not in cells and _describes(cells, "c"):  # many tables call the output C
        c = layouts.matrix_from(cells, "c", usual.d, d.dtype, sizes)
        if c != d:
            raise InputError("C is added to the product: give a beta, or write out_ for c_")
    problem = usual.with_operands(matrices)
    _check(problem, usual, cells)
    return problem


def _dense(shape: Sequence[int], epilogue: str, cells: Cells) -> Problem:
    """All that the cells say but for the operands' layouts and types."""
    (m, n, _), named = shape, cells.get("dtype", "fp16")
    dtype, is_quantised = values.dtype("dtype", named), bool(quantisations.name_in(cells))
    plain = epilogue.removesuffix(values.GPT_OSS).removesuffix("_")
    usual = Problem.dense("gemm", shape, dtype.name, plain)

    def scale(name: str, rows: int) -> Matrix | None:
        if is_quantised:
            return None
        text = cells.get(name, _usual_scales(usual)).lower().removeprefix("per")
        if "128" in text:
            raise InputError(f"{name} is {values.quoted(text)}: set quantisation to fp8_block")
        kind = values.choice(name, text.removesuffix("wise"), ("none", "tensor", "row"))
        return None if kind == "none" else Matrix.dense(1, rows if kind == "row" else 1, FP32)

    beta = values.real("beta", cells.get("beta", "0"))
    ordinary = usual.replace(
        c=usual.d if beta else None,
        alpha=values.real("alpha", cells.get("alpha", "1")),
        beta=beta,
        scale_a=scale("scale_a", m),
        scale_b=scale("scale_b", n),
        numerics=Numerics(tf32=values.is_tf32(named)),
        fast_accum=values.flag("fast_accum", cells.get("fast_accum", "0")) and dtype.is_fp8,
    )
    grouped = groupings.grouped(ordinary, cells, is_clamped=plain != epilogue)
    return quantisations.quantised(grouped, cells)


def _laid_out(problem: Problem) -> dict[Operand, Matrix]:
    """The operands that have columns."""
    return {operand: m for operand, m in problem.operands.items() if operand in NAMES}


def _usual_scales(problem: Problem) -> Granularity:
    is_scaled = problem.dtype.is_fp8 and problem.quantisation == UNQUANTISED
    return Granularity.TENSOR if is_scaled else Granularity.NONE


def _describes(cells: Cells, name: str) -> bool:
    return any(column.startswith(f"{name}_") for column in cells)


def _check(problem: Problem, usual: Problem, cells: Cells) -> None:
    a, b, d = problem.a.dtype, problem.b.dtype, problem.d.dtype
    if problem.quantisation != UNQUANTISED:
        quantisations.check(problem)
    elif a != b and not (a.is_fp8 and b.is_fp8):
        raise Unsupported(f"{a} by {b}")
    if problem.numerics.tf32 and (problem.up or Operand.DOWN in problem.operands):
        raise Unsupported("tf32 in a gated product or an expert layer")
    if d.is_fp8 or (not a.is_fp8 and d not in (a, FP32)):
        raise Unsupported(f"{a} inputs with {d} output")
    for operand, matrix in problem.operands.items():
        low, high = matrix.extent
        if high - low > layouts.MAX_BYTES:
            raise InputError(
                f"{operand.name} of {problem.shape} would span over 1 TiB: check the sizes"
            )
    for column in filter(cells.__contains__, layouts.GROUPED_COLUMNS):
        if column not in _grouped_columns(usual):
            raise InputError(f"this row has nothing for {column} to describe: leave it empty")
    if usual.d.batch and not problem.d.batch:
        raise InputError("each product has an output of its own: give out_batch_strides as numbers")


def _grouped_columns(usual: Problem) -> Iterator[str]:
    for operand, like in _laid_out(usual).items() if usual.grouping != SINGLE else ():
        may_be_a_batch = like.batch or operand in (BIAS, SCALE_B) or usual.a.batch
        parts = layouts.PARTS if may_be_a_batch else set(layouts.PARTS) - {"batch_strides"}
        yield from (f"{NAMES[operand]}_{part}" for part in parts)
