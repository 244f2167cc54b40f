"""The problem that PyTorch runs beside ours: the same, unless it lacks that format."""

from harness.lab.check.formats import format_of
from harness.spec import SCALE_B, A, BlockScales, Problem, ceil_div
from harness.spec.arithmetic import round_up
from harness.spec.aspects.aspect import SINGLE, UNQUANTISED
from harness.spec.aspects.block_scales import BLOCK, rows_sharing
from harness.spec.dtypes import BF16, FP32
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

THE_SAME = "the same product"


def stand_in(problem: Problem) -> tuple[Problem, str]:
    """With what a report calls it."""
    if problem.quantisation == UNQUANTISED:
        return problem, "the same product, with TF32 allowed" if problem.numerics.tf32 else THE_SAME
    if problem.dtype.is_fp8 and problem.grouping == SINGLE:
        return _as_scaled_mm_needs(problem), "torch._scaled_mm, with the same block scales"
    wide = _unquantised(problem)
    return wide, f"the {wide.dtype} product"


def _as_scaled_mm_needs(problem: Problem) -> Problem:
    """Scales of 1x128 are dense and column-major. Those of 128x128 have rows of whole 16 bytes."""
    blocks = ceil_div(problem.k, BLOCK)
    of_a, of_b = (Matrix(rows, blocks, FP32, 1, rows) for rows in (problem.m, problem.n))
    if rows_sharing(problem.operands[SCALE_B], problem.n) == BLOCK:
        of_b = Matrix(ceil_div(problem.n, BLOCK), blocks, FP32, round_up(blocks, 4))
    return problem.replace(quantisation=BlockScales(of_a, of_b))


def _unquantised(problem: Problem) -> Problem:
    """With its weights dense, as `[N,K]`."""
    dtype = BF16 if problem.dtype.is_fp8 else problem.dtype
    factors: dict[Operand, Matrix] = {
        operand: Matrix.dense(m.rows, m.cols, dtype).stacked(*(axis.size for axis in m.batch))
        for operand, m in format_of(problem).expanded().items()
    }
    factors[A] = problem.a if problem.dtype == dtype else factors[A]
    return problem.replace(quantisation=UNQUANTISED).with_operands(factors)
