"""`matmul`'s leading dimensions: how they broadcast, and the fewest axes that describe them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from harness.ops.arrays.argument import Argument
from harness.ops.request import Request
from harness.spec import SCALE_A, A, B, C, D, Problem
from harness.spec.aspects.batch import Batch
from harness.spec.errors import InputError
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand
from harness.spec.problem import MAX_EXTENT


class _Shared(NamedTuple):
    """One axis of the batch, in every operand."""

    size: int
    strides: dict[Operand, int]


def broadcast(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    """The shape that they broadcast to, if they do."""
    pairs = zip_longest(first[::-1], second[::-1], fillvalue=1)
    return tuple(y if x == 1 else x for x, y in pairs)[::-1]


def over_the_batch(one: Request, arguments: Mapping[Operand, Argument]) -> Request:
    """`one` is the request for the last two dimensions of the arguments."""
    shape = broadcast(arguments[A].shape[:-2], arguments[B].shape[:-2])
    problem = one.problem
    if out := arguments.get(D):
        out.require_shape((*shape, problem.m, problem.n), "the batch, and then a matrix for each")
    strides = {D: [axis.stride for axis in problem.d.stacked(*shape).batch]}
    strides |= {operand: _strides(given, shape, arguments) for operand, given in arguments.items()}
    axes = [
        _Shared(size, {operand: strides[operand][i] for operand in problem.operands})
        for i, size in enumerate(shape)
        if size != 1
    ]
    axes = _merged(axes)
    if axes and (taller := _as_more_rows(problem, axes[-1])):
        problem, axes = taller, axes[:-1]
    if axes:
        stacks = {
            operand: matrix.along(*(Axis(size, of[operand]) for size, of in axes))
            for operand, matrix in problem.operands.items()
            if operand == D or any(of[operand] for _, of in axes)
        }
        batch = Batch(tuple(axis.size for axis in axes))
        problem = problem.with_operands(stacks).replace(grouping=batch)
    return replace(one, problem=problem, out_shape=(*shape, *one.out_shape))


def _strides(
    given: Argument, shape: tuple[int, ...], arguments: Mapping[Operand, Argument]
) -> list[int]:
    own = [Axis(1, 0)] * (len(shape) - len(given.leading)) + list(given.leading)
    pairs = list(zip_longest(own[::-1], shape[::-1], fillvalue=1))[::-1]
    if any(axis.size not in (1, size) for axis, size in pairs):  # type: ignore[union-attr]
        raise InputError(
            f"`{given.name}` has shape {given.shape}, and `a` {arguments[A].shape}: its leading "
            f"dimensions must broadcast to the batch, {shape}"
        )
    return [stride if size != 1 else 0 for size, stride in own[len(own) - len(shape) :]]


def _merged(axes: list[_Shared]) -> list[_Shared]:
    """Joins neighbours that every operand steps through as one."""
    merged: list[_Shared] = []
    for size, strides in axes:
        if merged and all(merged[-1].strides[o] == size * step for o, step in strides.items()):
            size *= merged.pop().size
        merged.append(_Shared(size, strides))
    return merged


def _as_more_rows(problem: Problem, axis: _Shared) -> Problem | None:
    """Where the axis only continues A's rows, under the same B, the product is one taller GEMM."""
    m, taller = problem.m, {}
    for operand, matrix in problem.operands.items():
        step = axis.strides[operand]
        is_line = operand == SCALE_A and bool(problem.scale_a)  # and not a matrix of block scales
        by_row = matrix.T if is_line else matrix
        if operand not in (A, C, D, SCALE_A) or (is_line and matrix.size == 1 and not step):
            if step:
                return None
        elif by_row.rows != m or (m != 1 and step != m * by_row.row_stride):
            return None
        else:
            stride = step if m == 1 else by_row.row_stride
            layout = by_row.cols, matrix.dtype, stride, by_row.col_stride, matrix.offset
            by_row = Matrix.strided(m * axis.size, *layout)
            taller[operand] = by_row.T if is_line else by_row
    if m * axis.size > MAX_EXTENT:
        return None
    return problem.with_operands(taller).replace(m=m * axis.size)
