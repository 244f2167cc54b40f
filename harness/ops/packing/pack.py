"""`harness.pack`."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from harness.ops.arrays.argument import dtype_from
from harness.ops.packed_weight import PackedWeight
from harness.ops.packing import namespace as xp
from harness.ops.packing.blocks import encode
from harness.ops.packing.namespace import Array
from harness.spec import ceil_div
from harness.spec.aspects.int4_weights import ZERO
from harness.spec.aspects.packed_weights import DEPTH, GROUPS, INT4, MXFP4, Packing
from harness.spec.dtypes import BF16, FP16, FP32, UINT8
from harness.spec.errors import InputError

SCALE_TYPES = {INT4: ("float16", "bfloat16", "float32"), MXFP4: ("uint8", "float8_e8m0fnu")}
WHOLE_ROW = -1  # as a checkpoint's `group_size` says it
_MOST_CODE = 15
_MOST_ZERO = 127  # packed/int4.cuh adds it to a bf16's seven bits of mantissa
_LEAST_GROUP = min(GROUPS[INT4])


def pack(
    codes: Any, scales: Any, zeros: Any = None, *, format: str = INT4, group: int | None = None
) -> PackedWeight:
    """4-bit `codes`, uint8 `[N,K]` or `[E,N,K]`, rearranged for the kernels on the same device.

    `scales` and `zeros` are `[...,N,ceil(K/group)]`. An int4 weight is `(code - zero) * scale`,
    with a zero of 8 by default. docs/quantised.md has the rules, and those of "mxfp4".
    """
    if format not in GROUPS:
        raise InputError(f"unknown `format` {format!r}: use {' or '.join(map(repr, GROUPS))}")
    codes = xp.checked("codes", codes, ["uint8"])
    if codes.ndim not in (2, 3) or 0 in codes.shape:
        raise InputError(
            f"`codes` has shape {tuple(codes.shape)}: it must be [N,K] or [E,N,K], and not empty"
        )
    scales = xp.checked("scales", scales, SCALE_TYPES[format], codes)
    if zeros is not None:
        if format == MXFP4:
            raise InputError("MXFP4 has no zero points: leave out `zeros`")
        zeros = xp.checked("zeros", zeros, ["uint8"], codes)
    with xp.on_device_of(codes):
        _require_at_most("codes", codes, _MOST_CODE, "one code to a byte")
        matrices = codes if codes.ndim == 3 else [codes]
        return assemble(matrices, tuple(codes.shape), scales, zeros, format, group)


def assemble(
    matrices: Iterable[Array], shape: tuple[int, ...], scales: Array, zeros: Array, format: str,
    group: int | None, order: Array = None,
) -> PackedWeight:  # fmt: skip
    """It takes the codes a matrix at a time, so that a stack of experts is never held twice."""
    *experts, n, k = shape
    group = _group(shape, tuple(scales.shape), format, group)
    if zeros is not None:
        if zeros.shape != scales.shape:
            raise InputError(
                f"`zeros` has shape {tuple(zeros.shape)}: it must be {tuple(scales.shape)}, as "
                "`scales` is"
            )
        _require_at_most("zeros", zeros, _MOST_ZERO, "the most that the kernels decode exactly")
        zeros = None if int(zeros.min()) == int(zeros.max()) == ZERO else zeros
    dtype = UINT8 if format == MXFP4 else dtype_from("scales", scales.dtype, (FP16, BF16, FP32))
    stored = DEPTH if group % _LEAST_GROUP else math.gcd(group, DEPTH)
    packing = Packing(format, stored, dtype, zeros is not None)

    def of_matrix(x: Array, index: int) -> Array:
        """A group that the kernels lack becomes several, with the same scale and zero."""
        one = x[index] if experts else x
        if group == stored:
            return one
        return xp.repeated(one, ceil_div(min(group, k), stored))[:, : ceil_div(k, stored)]

    data = xp.zeros(scales, (*experts, *packing.shape_of(n, k)), "uint8")
    for index, codes in enumerate(matrices):
        of_zeros = None if zeros is None else of_matrix(zeros, index)
        encode(data[index] if experts else data, packing, codes, of_matrix(scales, index), of_zeros)
    return PackedWeight(data, n, k, format, stored, dtype.name, packing.has_zeros, order)


def _group(codes: tuple[int, ...], scales: tuple[int, ...], format: str, given: int | None) -> int:
    *rows, k = codes

    def shape_for(group: int) -> tuple[int, ...]:
        return *rows, ceil_div(k, group)

    if given is not None:
        groups = [_checked_group(given, k, format)]
    elif format == MXFP4:
        groups = [*GROUPS[MXFP4]]
    elif scales == shape_for(k):  # any group that covers a row means the same
        return k if k in GROUPS[INT4] else DEPTH * ceil_div(k, DEPTH)
    else:
        groups = [*GROUPS[INT4], *(2**power for power in range(8, k.bit_length()))]
        even = k // scales[-1] if scales and scales[-1] and k % scales[-1] == 0 else 1
        groups += [even] * (even % _LEAST_GROUP == 0 and even not in groups)
    fitting = [group for group in groups if shape_for(group) == scales]
    if len(fitting) > 1:
        raise InputError(
            f"{scales[-1]} scales for a K of {k} fit groups of {fitting[0]} and of {fitting[1]}: "
            "say which, with `group`"
        )
    if not fitting:
        taken = " or ".join(f"{shape_for(group)} for groups of {group}" for group in groups[:3])
        raise InputError(f"`scales` has shape {scales}: for a weight of {codes} it must be {taken}")
    return fitting[0]


def _checked_group(group: int, k: int, format: str) -> int:
    if format == MXFP4 and group not in GROUPS[MXFP4]:
        raise InputError(f"`group` is {group!r}: MXFP4 has groups of {GROUPS[MXFP4][0]}")
    if group == WHOLE_ROW:
        return DEPTH * ceil_div(k, DEPTH)
    if not isinstance(group, Integral) or group < 1 or (group % _LEAST_GROUP and group < k):
        raise InputError(
            f"`group` is {group!r}: it must be a multiple of {_LEAST_GROUP}, or {WHOLE_ROW} for "
            "one scale a row"
        )
    return int(group)


def _require_at_most(name: str, x: Array, limit: int, why: str) -> None:
    if (most := int(x.max())) > limit:
        raise InputError(f"`{name}` holds {most}: its values must be from 0 to {limit}, {why}")
