"""A GEMM's sums in float64, whatever its grouping and its formats, and how their errors grow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.emulator.instructions.floats import nearest_tf32
from harness.emulator.program import Array
from harness.emulator.verdict.quantised import quantised
from harness.spec.aspects.aspect import UNQUANTISED
from harness.spec.aspects.block_scales import BlockScales
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import ExpertGradients
from harness.spec.dtypes import numpy_dtype_named
from harness.spec.matrix import Matrix
from harness.spec.operands import SCALE_A, UP, A, B, D, Operand
from harness.spec.problem import Problem

Inputs = Mapping[Operand, Array]  # each with its batch's axes first, or with 1 where it repeats
_OUTPUTS = D, Operand.D2, Operand.D3, Operand.PREACTIVATION, Operand.SCALE_D, Operand.GRAD_UP
_GRADIENTS = {o for o in Operand if o.name.startswith("GRAD_")} - {Operand.GRAD_OUT}


class Product(NamedTuple):
    sums: Array  # in D's shape
    typical_term: float  # the standard deviation of one of the K terms of a sum
    is_coarse: bool = True  # its factors have so few bits that fp32 may hold every sum


class Expected(NamedTuple):
    """Some rows of one of an output's matrices, before they are rounded to its type."""

    operand: Operand
    place: tuple[int, ...]  # in the batch
    rows: slice
    want: Array
    slack: Array  # how far from that a right kernel may be


@dataclass(frozen=True)
class Uncertain:
    """Values on their way through the epilogue, with what their errors grow from."""

    value: Array
    drift: Array  # what the accumulator's error has become
    size: Array  # of the terms, to which the epilogue's own error is relative

    def __add__(self, term: Array) -> "Uncertain":
        return Uncertain(self.value + term, self.drift, self.size + abs(term))

    def __mul__(self, factor: "Uncertain | Array | float") -> "Uncertain":
        by, drift = (factor.value, factor.drift) if isinstance(factor, Uncertain) else (factor, 0)
        most = np.abs(by) + drift
        return Uncertain(
            self.value * by, self.drift * most + abs(self.value) * drift, self.size * most
        )

    def through(self, function: Callable[[float], float], steepest: float) -> "Uncertain":
        value = np.vectorize(function, [float])(self.value)
        return Uncertain(value, steepest * self.drift, self.size)

    def times_function(self, function: Callable[[float], float], argument: Array) -> "Uncertain":
        """The error of an activation, or of its slope, grows with its argument."""
        product = self * np.vectorize(function, [float])(argument)
        return Uncertain(product.value, product.drift, self.size * (1 + abs(argument)) ** 3)


def outputs_of(problem: Problem) -> list[Operand]:
    """The operands that it writes."""
    if isinstance(problem.grouping, ExpertGradients):
        return [o for o in problem.operands if o is D or o in _GRADIENTS]
    return [o for o in problem.operands if o in _OUTPUTS]


def shape_of(matrix: Matrix) -> tuple[int, ...]:
    return (
        *(size if stride else min(size, 1) for size, stride in matrix.batch),
        matrix.rows,
        matrix.cols,
    )


def matrix_at(values: Array, index: tuple[int, ...]) -> Array:
    """A view. An operand with no batch is the same for every product."""
    return values[tuple(at % size for at, size in zip(index, values.shape[:-2], strict=False))]


def product_of(problem: Problem, inputs: Inputs, weight: Operand = B) -> Product:
    """With B, or with a gated product's `UP`. Rows that are in no group are zero."""
    factors = {A: numbers_of_a(problem, inputs), B: _weight(problem, inputs, weight)}
    if Operand.SOURCES in problem.operands:  # those of no group may hold anything
        operand, axis = _gathered(problem)
        factors[operand] = factors[operand].take(inputs[Operand.SOURCES][0], axis, mode="clip")
    a, b = factors.values()
    sums = np.zeros(shape_of(problem.d))
    for rows, depth, index in problem.grouping.groups(problem.m, problem.k, inputs):
        own, ks = slice(rows.start, rows.stop), slice(depth.start, depth.stop)
        matrix_at(sums, index)[own] = matrix_at(a, index)[own, ks] @ matrix_at(b, index)[:, ks].T
    if not problem.flops:
        return Product(sums, 0)
    # Scales make some rows larger than others, and one bound must hold for the largest.
    over_rows = np.mean if problem.quantisation == UNQUANTISED else np.max
    finite = (np.nan_to_num(x, posinf=0, neginf=0) for x in (a, b))
    of_a, of_b = (over_rows(np.einsum("...j,...j", x, x)) / problem.k for x in finite)
    return Product(sums, math.sqrt(of_a * of_b), all((64 * x % 1 == 0).all() for x in (a, b)))


def in_tf32(inputs: Inputs) -> Inputs:
    """With the factors rounded."""
    return {
        o: nearest_tf32(x.astype(np.float32)) if o in (A, B, UP) else x for o, x in inputs.items()
    }


def numbers_of_a(problem: Problem, inputs: Inputs) -> Array:
    """What is multiplied: block-scaled weights have a 16-bit A quantised first."""
    if isinstance(problem.quantisation, BlockScales) and not problem.dtype.is_fp8:
        inputs = dict(zip((A, SCALE_A), quantised(inputs[A]), strict=True))
    return problem.quantisation.numbers(A, inputs, inputs[A].shape[-2], problem.k)


def _weight(problem: Problem, inputs: Inputs, which: Operand) -> Array:
    n, numbers = problem.n, problem.quantisation.numbers
    if problem.interleaved:
        return numbers(B, inputs, 2 * n, problem.k)[..., int(which is UP) :: 2, :]
    if not (up_row := getattr(problem.quantisation, "up_row", 0)):
        return numbers(B, {**inputs, B: inputs[which]}, n, problem.k)
    both = inputs[B]
    if both.dtype.kind != "u":  # two views, under one array of scales
        both = np.zeros((*both.shape[:-2], up_row + n, problem.k))
        both[..., :n, :], both[..., up_row:, :] = inputs[B], inputs[UP]
    first = up_row if which is UP else 0
    return numbers(B, {**inputs, B: both}, up_row + n, problem.k)[..., first : first + n, :]


def integer_operands(
    problem: Problem, seed: int, for_timing: bool = False, with_codes: bool = True
) -> Inputs:
    """Such as offsets and packed codes, which no random float can stand for. The codes may be too
    many to draw on the host."""
    random, operands = np.random.default_rng(seed), problem.operands
    wanted = {o: m for o, m in operands.items() if with_codes or o not in (B, Operand.DOWN)}
    drawn: dict[Operand, Array] = {}
    for aspect in problem.aspects:
        drawn |= aspect.drawn(wanted, random, for_timing)
    if sources := operands.get(Operand.SOURCES):
        operand, axis = _gathered(problem)
        lines = operands[operand].axes[axis].size
        drawn.setdefault(Operand.SOURCES, random.integers(max(lines, 1), size=shape_of(sources)))
    if B in drawn and UP in operands:  # packed weights are one array
        drawn[UP] = drawn[B]
    return {o: x.astype(numpy_dtype_named(operands[o].dtype.numpy_name)) for o, x in drawn.items()}


def _gathered(problem: Problem) -> tuple[Operand, int]:
    """The operand that SOURCES indexes, and along which axis."""
    grouping = problem.grouping
    return (grouping.gathered or A, -1) if isinstance(grouping, DepthGroups) else (A, -2)
