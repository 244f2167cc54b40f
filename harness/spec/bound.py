"""How wrong a right result may be. docs/measuring.md gives the reasoning."""

import math
from typing import NamedTuple

from harness.spec.dtypes import FP16
from harness.spec.operands import Operand
from harness.spec.problem import Problem

_FP32_ULP = 2.0**-23  # tensor cores truncate, so an addition can lose a whole unit
_FP8_ULP = 2.0**-13  # of the accumulator inside an fp8 wgmma
_TF32_ULP = 2.0**-10
_TAIL = 4  # standard deviations that a running sum is taken to reach


class Tolerance(NamedTuple):
    sum_absolute: float  # with the next, how far the accumulator may stray from the reference
    sum_relative: float
    epilogue_relative: float  # how far the epilogue's own arithmetic may


def tolerance(
    problem: Problem,
    integers: bool,
    typical_product: float,
    fp16_sums: bool = False,
    short_fp8_sums: bool = True,
    unfused: bool = False,
) -> Tolerance:
    """`fp16_sums` is for the one kernel that sums in fp16 on purpose, to show what that costs.

    The GPU keeps fewer bits of an fp8 wgmma's sums than fp32 has, and the emulator keeps them all.
    `unfused` is for another library, which may round parts of a sum and each step after it.
    """
    # Whether fp32 holds every product, in whatever order alpha and beta are applied.
    is_exact = integers and all((4 * factor) % 1 == 0 for factor in (problem.alpha, problem.beta))
    in_fp8 = problem.b.dtype.is_fp8
    is_exact &= in_fp8 == problem.dtype.is_fp8  # an A that is quantised on the way is not whole
    relative = _accumulator_error(problem, is_exact, short_fp8_sums and in_fp8)
    if fp16_sums:  # each addition rounds to nearest, so the errors add up as a random walk
        relative = (math.sqrt(problem.k / 16) + 2) * FP16.roundoff
    epilogue = _epilogue_error(problem, is_exact)
    if unfused:
        relative, epilogue = (x + 2 * problem.d.dtype.roundoff for x in (relative, epilogue))
        relative += 2 * _TF32_ULP * problem.numerics.tf32  # it may truncate both factors
    running_sum = _TAIL * math.sqrt(problem.k) * typical_product
    return Tolerance(relative * running_sum, relative, epilogue)


def _accumulator_error(problem: Problem, is_exact: bool, is_short: bool) -> float:
    stretch = problem.k if problem.fast_accum else min(problem.k, 128)  # between moves to fp32
    # Integer sums stay under 40 sqrt(K).
    fits = not is_short or 40 * math.sqrt(stretch) * _FP8_ULP <= 1
    if problem.k == 0 or (is_exact and fits):
        return 0
    # The kernel and the reference each add once for every wgmma's K; 8 more cover short K.
    error = (2 * problem.k / (8 if problem.numerics.tf32 else 16) + 8) * _FP32_ULP
    # An fp8 wgmma adds once for every 32 of K, and truncates each of those 32 products as well.
    return error + (stretch / 32 + 16) * _FP8_ULP if is_short else error


def _epilogue_error(problem: Problem, is_exact: bool) -> float:
    is_gated = problem.weights > 1 or problem.limit is not None
    if problem.activation not in (None, "relu") or is_gated or Operand.SUMS in problem.operands:
        # The hardware's tanh, which cuBLASLt's GELU uses too; or its exponential and reciprocal.
        return (64 if problem.op == "gemm" else 16) * _FP32_ULP
    return 0 if problem.op != "gemm" or is_exact else 4 * _FP32_ULP
