"""Values on their way to e4m3 with block scales, in `harness.quantize` or in an epilogue."""

from collections.abc import Iterator

import numpy as np
from ml_dtypes import float8_e4m3fn

from harness.emulator.program import Array
from harness.spec.aspects.block_scales import BLOCK

_LARGEST, _FLOOR = 448, 2.0**-100  # of e4m3, and of the magnitude that a block's scale is made for
_ULPS = 4 * 2.0**-23  # an epilogue divides for the scale and its inverse, and then multiplies


def quantised(x: Array, rows: int = 1) -> tuple[Array, Array]:
    """The values and the scales, to the bit. A block has that many `rows`."""
    x = x.astype(np.float32)
    scales = _scales(abs(x), rows)
    return (x / _spread(scales, x, rows)).astype(float8_e4m3fn), scales


def quantised_within(x: Array, error: Array) -> Iterator[tuple[Array, Array]]:
    """For an uncertain `x` in blocks of one row: the values before they are rounded, and then the
    scales, each with its own error."""
    least, most = (_scales(np.maximum(abs(x) + way * error, 0), 1) for way in (-1, 1))
    least, most = least * (1 - _ULPS), most * (1 + _ULPS)
    ends = [(x + way * error) / _spread(s, x, 1) for way in (-1, 1) for s in (least, most)]
    yield _between(*(each(ends, axis=0).clip(-_LARGEST, _LARGEST) for each in (np.min, np.max)))
    yield _between(least, most)


def through_e4m3(x: Array, error: Array) -> tuple[Array, Array]:
    """What an uncertain `x` stands for once it is quantised, and the error of that."""
    (value, of_value), (scale, of_scale) = quantised_within(x, error)
    rounded = [(value + way * of_value).astype(float8_e4m3fn).astype(float) for way in (-1, 1)]
    ends = [each * _spread(scale + way * of_scale, x, 1) for each in rounded for way in (-1, 1)]
    return _between(np.min(ends, axis=0), np.max(ends, axis=0))


def _between(low: Array, high: Array) -> tuple[Array, Array]:
    return (low + high) / 2, (high - low) / 2


def _scales(magnitudes: Array, rows: int) -> Array:
    for axis, size in ((-2, rows), (-1, BLOCK)):
        starts = np.arange(0, magnitudes.shape[axis], size)
        magnitudes = np.maximum.reduceat(magnitudes, starts, axis)
    return np.maximum(magnitudes, _FLOOR) / _LARGEST


def _spread(scales: Array, like: Array, rows: int) -> Array:
    return scales.repeat(rows, -2).repeat(BLOCK, -1)[..., : like.shape[-2], : like.shape[-1]]
