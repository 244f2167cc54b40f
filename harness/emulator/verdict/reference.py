"""Seeded inputs, the right answer in float64, and how far from it a right result may be."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.emulator.instructions.floats import largest_of
from harness.emulator.program import Array
from harness.emulator.verdict.experts import layer_outputs
from harness.emulator.verdict.product import (
    Expected,
    Inputs,
    Product,
    Uncertain,
    in_tf32,
    integer_operands,
    matrix_at,
    outputs_of,
    product_of,
    shape_of,
)
from harness.emulator.verdict.quantised import quantised, quantised_within
from harness.spec.aspects.block_scales import rows_sharing
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.row_groups import RowGroups
from harness.spec.aspects.shared_input import PLACES, SharedInput
from harness.spec.bound import Tolerance, tolerance
from harness.spec.dtypes import DType, numpy_dtype_named
from harness.spec.epilogue.operation import Given
from harness.spec.operands import SCALE_A, SCALE_B, SCALE_OUT, UP, A, B, C, D, Operand
from harness.spec.problem import Problem


class Reference(NamedTuple):
    want: Array
    allowed: Array  # the error, for each element
    largest: float  # beyond which the output is rightly infinite
    stored: Array  # false for an element that must be left as it was

    def wrong(self, got: Array) -> Array:
        got = got.astype(np.float64)
        overflows = np.isinf(got) & (np.sign(got) * self.want + self.allowed > self.largest)
        is_near = abs(got - self.want) <= self.allowed  # this way round, NaN is not
        return self.stored & ~(overflows | is_near | np.isnan(got) & np.isnan(self.want))

    def at(self, index: tuple[int, ...]) -> "Reference":
        return Reference(self.want[index], self.allowed[index], self.largest, self.stored[index])


def seeded_inputs(problem: Problem, seed: int = 0, integers: bool = False) -> Inputs:
    """Standard normal values, or integers from -4 to 4, whose sums are exact."""
    inputs = dict(integer_operands(problem, seed))
    values: Array
    for operand, matrix in problem.operands.items():
        if operand in outputs_of(problem) or operand in inputs:
            continue
        random, shape = np.random.default_rng([seed, operand]), shape_of(matrix)
        if operand in (SCALE_A, SCALE_B, SCALE_OUT, Operand.SCALE_DOWN):
            values = (
                0.25 * random.integers(1, 3, shape) if integers else 0.25 + random.random(shape)
            )
        else:
            values = random.integers(-4, 5, shape) if integers else random.standard_normal(shape)
        inputs[operand] = values.astype(numpy_dtype_named(matrix.dtype.numpy_name))
    return inputs


def reference(problem: Problem, inputs: Inputs, fp16_sums: bool = False) -> Reference:
    """D's. `fp16_sums` is for the one kernel that sums in fp16 on purpose."""
    return references(problem, inputs, fp16_sums)[D]


def references(
    problem: Problem, inputs: Inputs, fp16_sums: bool = False
) -> dict[Operand, Reference]:
    """Of every output. One that the others are made from comes first."""
    grouping, found = problem.grouping, {}
    for operand in reversed(outputs_of(problem)):
        shape = shape_of(problem.operands[operand])
        found[operand] = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool)
    if isinstance(grouping, RowGroups):
        found[D][2][...] = grouping.zeroes_the_rest
    if isinstance(grouping, Experts):
        parts = layer_outputs(problem, inputs)
    elif isinstance(grouping, SharedInput):
        parts = _side_by_side(problem, inputs)
    elif problem.op == "quantize":
        parts = _quantize(problem, inputs)
    else:
        parts = _products(problem, inputs, fp16_sums)
    for operand, index, rows, want, slack in parts:
        for whole, part in zip(found.get(operand, ()), (want, slack, True), strict=False):
            matrix_at(whole, index)[rows] = part
    return {o: _rounded(problem.operands[o].dtype, *arrays) for o, arrays in found.items()}


def _quantize(problem: Problem, inputs: Inputs) -> Iterator[Expected]:
    results = quantised(inputs[A], rows_sharing(problem.operands[Operand.SCALE_D], problem.m))
    for operand, want in zip((D, Operand.SCALE_D), results, strict=True):
        yield Expected(operand, (), slice(None), want, np.zeros(()))


def _side_by_side(problem: Problem, inputs: Inputs) -> Iterator[Expected]:
    for product, places in zip(problem.side_by_side, PLACES, strict=False):
        own = {o: inputs[places.get(o, o)] for o in product.operands if o is not D}
        yield from (x._replace(operand=places[D]) for x in _products(product, own, False))


def _products(problem: Problem, inputs: Inputs, fp16_sums: bool) -> Iterator[Expected]:
    given = {o: x.astype(np.float64) for o, x in inputs.items() if x.dtype.kind not in "iu"}
    integers = all((4 * x % 1 == 0).all() and (abs(x) <= 4).all() for x in given.values())
    weights = (B, UP)[: problem.weights]
    if problem.op == "gemm":
        products = [product_of(problem, inputs, weight) for weight in weights]
    else:
        products = [Product(given[A].T if problem.op == "transpose" else given[A], 0)]
    rounded = products
    if problem.numerics.tf32:  # which allows rounding to nearest, and does not demand it
        rounded = [product_of(problem, in_tf32(inputs), weight) for weight in weights]
    typical, integers = products[0].typical_term, integers and products[0].is_coarse
    for own, depth, index in problem.grouping.groups(problem.d.rows, problem.k, inputs):
        allowed = tolerance(problem.replace(k=len(depth)), integers, typical, fp16_sums, False)
        rows, terms = slice(own.start, own.stop), {o: matrix_at(x, index) for o, x in given.items()}
        if problem.c:
            terms[C] = terms[C][rows]
        if problem.scale_a and terms[SCALE_A].size > 1:
            terms[SCALE_A] = terms[SCALE_A].ravel()[rows]
        sums = [
            _summed(*(matrix_at(each.sums, index)[rows] for each in pair), allowed=allowed)
            for pair in zip(products, rounded, strict=True)
        ]
        for operand, xs in _through_epilogue(problem, sums[0], sums[-1], terms):
            slack = np.hstack([x.drift + allowed.epilogue_relative * x.size for x in xs])
            want = np.hstack([x.value for x in xs])
            if operand is D and Operand.SCALE_D in problem.operands:
                (want, slack), of_scales = quantised_within(want, slack)
                yield Expected(Operand.SCALE_D, index, rows, *of_scales)
            yield Expected(operand, index, rows, want, slack)


def _summed(one: Array, other: Array, *, allowed: Tolerance) -> Uncertain:
    """Either of two sums, or anything between them."""
    sums, apart = (one + other) / 2, np.where(one == other, 0, abs(one - other) / 2)
    drift = apart + allowed.sum_absolute + allowed.sum_relative * abs(sums)
    return Uncertain(sums, drift, abs(sums))


def _through_epilogue(
    problem: Problem, x: Uncertain, up: Uncertain, terms: Given
) -> Iterator[tuple[Operand, list[Uncertain]]]:
    """What is stored on the way, side by side."""
    for operation in problem.operations:
        yield from operation.saved(x, up, terms).items()
        x, up = operation.reference(x, {**terms, UP: up}), operation.up_reference(up, terms)
    yield D, [x]


def _rounded(output: DType, want: Array, slack: Array, stored: Array) -> Reference:
    dtype = numpy_dtype_named(output.numpy_name)
    largest = largest_of(dtype)
    if output.is_fp8:  # it saturates
        want = want.clip(-largest, largest)
    exponent = np.floor(np.log2(np.maximum(abs(want) + slack, output.smallest)))
    spacing = np.maximum(output.smallest, 2 ** (exponent - output.mantissa_bits))
    only_answer = want.astype(np.float32).astype(dtype).astype(np.float64)
    return Reference(
        np.where(slack == 0, only_answer, want),
        np.where(slack == 0, 0, spacing / 2 + slack),
        math.inf if output.is_fp8 else largest,
        stored,
    )
