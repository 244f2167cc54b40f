"""What block-scaled and packed operands stand for, so that float64.py can multiply them."""

import float64
import torch
from torch.nn import functional

from harness import PackedWeight

BLOCK, E4M3 = 128, torch.float8_e4m3fn
FP8_SUMMING = 2**-8  # as a share of a block's magnitudes: the tensor cores keep about 13 bits


def spread(scales, shape):
    """One for each element of the last two dimensions."""
    for axis in (-2, -1):
        if scales.shape[axis] not in (1, shape[axis]):
            scales = scales.repeat_interleave(BLOCK, axis).narrow(axis, 0, shape[axis])
    return scales


def quantize(x, block=(1, BLOCK)):
    """By PyTorch's division, whose divisor must be a tensor, or a GPU multiplies instead."""
    padded = functional.pad(x.float().abs(), (0, -x.shape[-1] % BLOCK, 0, -x.shape[-2] % block[0]))
    most = padded.unflatten(-1, (-1, BLOCK)).unflatten(-3, (-1, block[0])).amax((-3, -1))
    scales = most.clamp(min=2.0**-100) / most.new_tensor([448])
    return (x.float() / spread(scales, x.shape)).to(E4M3), scales


def scaled(values, scales):
    return values.double() * spread(torch.atleast_2d(scales), values.shape)


def dense(weight, x, scales=None):
    if isinstance(weight, PackedWeight):
        return weight.dequantize(x.dtype)
    return weight if scales is None else scaled(weight, scales)


def _factors(a, b, scale_a, scale_b):
    if scale_b is not None and a.dtype.itemsize == 2:
        a, scale_a = quantize(a)
    return a if scale_a is None else scaled(a, scale_a), dense(b, a, scale_b)


def matmul(a, b, *, scale_a=None, scale_b=None, **options):
    return float64.matmul(*_factors(a, b, scale_a, scale_b), **options)


def grouped_matmul(a, b, offsets, *, scale_a=None, scale_b=None, **options):
    return float64.grouped_matmul(*_factors(a, b, scale_a, scale_b), offsets, **options)


def moe(x, gate_up, down, expert_ids, weights, *, gate_up_scale=None, down_scale=None, **options):
    both = dense(gate_up, x, gate_up_scale), dense(down, x, down_scale)
    if gate_up_scale is None:
        return float64.moe(x, *both, expert_ids, weights, **options)
    layer = float64.Layer(scaled(*quantize(x)), *both, expert_ids, weights, **options)
    hidden = scaled(*quantize(layer.gated(layer.project(*layer.first)).value))
    # An approximate activation may round to the next e4m3.
    share = FP8_SUMMING + 2**-3 * (layer.activation not in float64.EXACT)
    error = layer.project(share * hidden.abs(), layer.second[0].abs())
    value, error = float64.Bounded(layer.project(hidden, *layer.second), error).rounded(x.dtype)
    return float64.Bounded((layer.weights * value).sum(1), (layer.weights.abs() * error).sum(1))
