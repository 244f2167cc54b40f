"""`harness.grouped_matmul`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.ops.arrays.argument import Argument
from harness.ops.matmul import columns_of, parse_one, result_dtype, with_packed_b
from harness.ops.operation import Operation
from harness.ops.request import Options, Request
from harness.spec import BIAS, OFFSETS, SCALE_A, SCALE_B, A, B, D, RowGroups
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.dtypes import INT32
from harness.spec.errors import InputError
from harness.spec.operands import Operand
from harness.spec.route import Route

_OFFSETS = int(OFFSETS)  # Dynamo cannot index by an `Operand`


def grouped_matmul(
    a: Any,
    b: Any,
    offsets: Any,
    *,
    out: Any = None,
    bias: Any = None,
    activation: str | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    out_dtype: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Any:
    """One product for each group. `offsets` is int32, on the GPU, and holds each group's end.

    `[M,K] @ [E,K,N]` groups the rows, and gives `[M,N]`, with zeros after the last group.
    `[M,K] @ [K,N]` groups K, and gives `[E,M,N]`. docs/experts.md has the rules.
    """
    arrays = (a, b, out, None, bias, scale_a, scale_b, None, None, offsets)
    options = Options(activation, backend, out_dtype=out_dtype, batch_invariant=batch_invariant)
    return OPERATION(*with_packed_b(arrays, options), stream)


def route(
    a: Any,
    b: Any,
    offsets: Any,
    *,
    out: Any = None,
    bias: Any = None,
    activation: str | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    out_dtype: Any = None,
    batch_invariant: bool | None = None,
    backend: str = "auto",
    stream: Any = None,
) -> Route:
    arrays = (a, b, out, None, bias, scale_a, scale_b, None, None, offsets)
    options = Options(activation, backend, out_dtype=out_dtype, batch_invariant=batch_invariant)
    return OPERATION.route(*with_packed_b(arrays, options), stream)


def parse(arguments: Mapping[Operand, Argument], options: Options) -> Request:
    a, b, ends = arguments[A], arguments[B], arguments[OFFSETS]
    if len(a.shape) != 2 or len(b.shape) not in (2, 3):
        raise InputError(
            f"`a` has shape {a.shape} and `b` {b.shape}: they must be [M,K] and [E,K,N] to group "
            "the rows, or [M,K] and [K,N] to group K"
        )
    if len(ends.shape) != 1 or not ends.shape[0]:
        raise InputError(f"`offsets` has shape {ends.shape}: it must hold one end for each group")
    offsets, count, along_m = ends.rows(ends.dtype(INT32)), ends.shape[0], len(b.shape) == 3
    if along_m:
        ends.require_shape(b.shape[:1], "one end for each of `b`'s matrices, with no leading 0")
    shape = (*[count] * (not along_m), a.shape[0], *columns_of(b, options))
    if out := arguments.get(D):
        out.require_shape(
            shape, "the rows of `a` by the columns of `b`" + ", for each group" * (not along_m)
        )

    each = {o: _with_group_axis(o, x, count) for o, x in arguments.items() if o != OFFSETS}
    one = parse_one({operand: x.last_two for operand, x in each.items()}, options)
    stacks = {} if along_m else {D: one.problem.d.stacked(count)}
    stacks |= {
        o: one.problem.operands[o].along(*x.leading)
        for o, x in each.items()
        if x.leading and o in one.problem.operands
    }
    if one.problem.aspects and not along_m:
        raise InputError(
            "groups along K take no block scales or packed weights: use dense operands"
        )
    grouping = (RowGroups if along_m else DepthGroups)(count, offsets)
    problem = one.problem.with_operands(stacks).replace(grouping=grouping)
    return replace(one, problem=problem, out_shape=shape, in_place=None)


def _with_group_axis(operand: Operand, given: Argument, count: int) -> Argument:
    """A bias or a `scale_b` may be `[E,N]`, which stands for `[E,1,N]`."""
    shape, strides = given.shape, given.strides
    if operand in (BIAS, SCALE_B) and len(shape) == 2 and shape[0] != 1:
        given = replace(given, shape=(shape[0], 1, shape[1]), strides=(strides[0], 0, strides[1]))
    if len(given.shape) > 2 and (given.shape[:-2] != (count,) or operand == SCALE_A):
        own = "no" if operand == SCALE_A else "at most a first"
        raise InputError(
            f"`{given.name}` has shape {shape}: it may have {own} dimension for the {count} groups"
        )
    return given


def _result_of(arrays: Sequence[Any], options: Options) -> tuple[Sequence[int], Any]:
    a, b, offsets = arrays[0], arrays[1], arrays[_OFFSETS]
    groups = offsets.shape[:1] if b.ndim == 2 else ()
    return (*groups, *a.shape[:1], *columns_of(b, options)), result_dtype(a, options)


OPERATION = Operation(
    "grouped_matmul",
    {o: o.name.lower() for o in (A, B, OFFSETS, BIAS, SCALE_A, SCALE_B, Operand.ORDER)}
    | {D: "out"},
    parse,
    result_of=_result_of,
    required=(B, OFFSETS),
)
