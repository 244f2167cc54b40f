"""Floating-point arithmetic. An `.approx` instruction gives the correctly rounded result."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from harness.emulator.instructions.decoding import Decoder, Family, Operation, dtype_of
from harness.emulator.program import Array

family = Family()

_WIDE = np.dtype(np.float64)
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    **dict.fromkeys(("fma", "mad"), lambda a, b, c: a * b + c),
    "min": np.fmin,
    "max": np.fmax,
    "min.NaN": np.minimum,
    "max.NaN": np.maximum,
    "copysign": lambda sign, value: np.copysign(value, sign),
    "neg": np.negative,
    "abs": np.abs,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}


def rounded(exact: Array, dtype: np.dtype[Any], mode: str | None) -> Array:
    nearest = exact.astype(dtype)
    if mode not in ("rz", "rm", "rp"):
        return nearest
    back = nearest.astype(exact.dtype)
    overshot = {"rz": abs(back) > abs(exact), "rm": back > exact, "rp": back < exact}[mode]
    towards = np.array({"rz": 0, "rm": -np.inf, "rp": np.inf}[mode], dtype)
    return np.where(overshot, np.nextafter(nearest, towards), nearest)


def nearest_tf32(values: Array) -> Array:
    """Of fp32 values, as TMA rounds them: a tie goes to even."""
    bits = values.view(np.uint32)
    nearest = (bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000
    return np.where(np.isfinite(values), nearest.view(np.float32), values)


def largest_of(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def flushed(values: Array) -> Array:
    smallest = 2.0**-14 if values.dtype == np.float16 else 2.0**-126
    return np.where(abs(values.astype(_WIDE)) < smallest, values * values.dtype.type(0), values)


def saturated(values: Array) -> Array:
    return np.fmin(np.fmax(values, 0), 1)  # NaN becomes 0


@family.form(r"fma\.rn\.f32")
def _fused_multiply_add(d: Decoder) -> Operation:
    """The general form would do, but a kernel with no tensor cores spends its time here."""

    def fused(a: Array, b: Array, c: Array) -> Array:
        return (a.astype(_WIDE) * b + c).astype(np.float32)

    return d.elementwise(fused, "f32", "f32", "f32", "f32")


@family.form(
    r"(add|sub|mul|div|fma|mad|min|max|copysign|neg|abs|rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh)"
    r"(?:\.(r[nzmp]|approx|full))?(\.ftz)?(\.NaN)?(\.sat|\.relu)?\.(f16|bf16|f16x2|bf16x2|f32|f64)"
)
def _arithmetic(
    d: Decoder, name: str, mode: str, ftz: str, nan: str | None, clamp: str, kind: str
) -> Operation:
    function, dtype = _FUNCTIONS[name + (nan or "")], dtype_of(kind)
    wide = np.dtype(np.longdouble) if kind == "f64" else _WIDE
    flushes = ftz and kind != "f64"

    def result(*operands: Array) -> Array:
        exact = function(*[(flushed(x) if flushes else x).astype(wide) for x in operands])
        if clamp:
            exact = saturated(exact) if clamp == ".sat" else np.maximum(exact, 0)
        values = rounded(exact, dtype, mode)
        return flushed(values) if flushes else values

    return d.elementwise(result, kind, *[kind] * (len(d.operands) - 1))


@family.form(r"testp\.(finite|infinite|number|notanumber)\.(f32|f64)")
def _classify(d: Decoder, name: str, kind: str) -> Operation:
    tests: dict[str, Callable[..., Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
    }
    return d.elementwise(tests[name], "pred", kind)
