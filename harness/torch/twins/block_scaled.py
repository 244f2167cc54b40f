"""`quantize`, and the products and the expert layer whose weights are fp8 with scales."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from harness.ops import moe, quantize
from harness.ops.arrays.argument import dtype_from
from harness.ops.request import Options
from harness.spec import BlockScales, Problem
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.dtypes import BF16, FP16, FP32
from harness.torch.problems import problem_of
from harness.torch.twins.forward_only import ForwardOnly
from harness.torch.twins.product import TENSORS, Product, of_dense
from harness.torch.twins.reference import expert_layer
from harness.torch.twins.twin import MODE, Twin

FP8 = torch.float8_e4m3fn, torch.float8_e5m2
_LEAST_MAGNITUDE = 2.0**-100  # as in quantise.cuh


def _spread(scales: Tensor, shape: Sequence[int]) -> Tensor:
    """So that they broadcast to the last two dimensions."""
    for axis in (-2, -1):
        if scales.shape[axis] not in (1, shape[axis]):
            scales = scales.repeat_interleave(BLOCK, axis).narrow(axis, 0, shape[axis])
    return scales


def _quantised(x: Tensor, rows: int = 1) -> tuple[Tensor, Tensor]:
    padded = functional.pad(x.float().abs(), (0, -x.shape[-1] % BLOCK, 0, -x.shape[-2] % rows))
    counts = quantize.scales_shape(x.shape, (rows, BLOCK))
    most = padded.reshape(*counts[:-1], rows, counts[-1], BLOCK).amax((-3, -1))
    scales = most.clamp(min=_LEAST_MAGNITUDE) / torch.finfo(FP8[0]).max
    return (x / _spread(scales, x.shape)).to(FP8[0]).contiguous(), scales.contiguous()


def _scaled(values: Tensor, scales: Tensor | None) -> Tensor:
    if scales is None:
        return values.float()
    return values.float() * _spread(torch.atleast_2d(scales), values.shape)


class _Quantize(ForwardOnly):
    schema = "quantize(Tensor x, int rows) -> (Tensor, Tensor)"
    autocasts = ()

    def launch(self, *arguments: Any) -> Any:
        return quantize.quantize(arguments[0], (arguments[1], BLOCK))

    def in_fp32(self, *arguments: Any) -> Any:
        dtype_from("x", arguments[0].dtype, (FP16, BF16, FP32))
        return _quantised(*arguments)

    def unwritten(self, *arguments: Any) -> Any:
        x, rows = arguments
        shape = quantize.scales_shape(x.shape, (rows, BLOCK))
        return x.new_empty(x.shape, dtype=FP8[0]), x.new_empty(shape, dtype=torch.float32)

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        return 0

    def listed(self, *arguments: Any) -> str:
        return "no product"


class _Scaled(ForwardOnly, Product):
    schema = (
        f"scaled_matmul({TENSORS}, Tensor? scale_a, Tensor? scale_b, str? activation, "
        f"{MODE}) -> Tensor"
    )
    dtypes = *Twin.dtypes, *FP8

    def call(
        self, *arguments: Any, batch_invariant: bool = False
    ) -> tuple[tuple[Any, ...], Options]:
        a, b, offsets, bias, scale_a, scale_b, activation = arguments
        arrays = a, b, None, None, bias, scale_a, scale_b, None, None, offsets
        return arrays, Options(activation, batch_invariant=batch_invariant)

    def in_fp32(self, *arguments: Any) -> Tensor:
        problem = self.listed(*arguments)
        a, b, offsets, bias, scale_a, scale_b, activation = arguments
        if isinstance(problem.quantisation, BlockScales) and a.dtype not in FP8:
            a, scale_a = _quantised(a)
        if scale_a is not None and scale_a.ndim == 1:
            scale_a = scale_a[:, None]
        if scale_b is not None and scale_b.ndim == 2 and offsets is not None:
            scale_b = scale_b[:, None] if b.ndim == 3 else scale_b
        sums = of_dense(_scaled(a, scale_a), _scaled(b, scale_b), offsets, bias, activation)
        return self.unwritten(*arguments).copy_(sums)

    def _cast(self, arguments: Sequence[Any], dtype: torch.dtype) -> tuple[Any, ...]:
        """An fp8 `a` gives bf16, whatever autocast's type is."""
        if arguments[0].dtype not in FP8:
            return super()._cast(arguments, dtype)
        return tuple(arguments)


class _ScaledLayer(ForwardOnly):
    schema = (
        "scaled_moe(Tensor x, Tensor gate_up, Tensor down, Tensor expert_ids, Tensor weights, "
        "Tensor? gate_up_bias, Tensor? down_bias, Tensor? gate_up_scale, Tensor? down_scale, "
        f"str? activation, bool interleaved, float? limit, {MODE}) -> Tensor"
    )
    autocasts = ("x", "gate_up_bias", "down_bias")

    def _call(
        self, *arguments: Any, batch_invariant: bool = False
    ) -> tuple[tuple[Any, ...], Options]:
        *tensors, gate_up_scale, down_scale, activation, interleaved, limit = arguments
        options = Options(
            activation, interleaved=interleaved, limit=limit, batch_invariant=batch_invariant
        )
        return moe.with_formats(moe.arrays_of(*tensors), options, gate_up_scale, down_scale)

    def launch(self, *arguments: Any, **mode: bool) -> Tensor:
        return moe.OPERATION.run(*self._call(*arguments, **mode))

    def in_fp32(self, *arguments: Any) -> Tensor:
        self.listed(*arguments)
        x, gate_up, down, *others, gate_up_scale, down_scale = arguments[:-3]

        def rounded(rows: Tensor) -> Tensor:
            return _scaled(*_quantised(rows))

        dense = [rounded(x), _scaled(gate_up, gate_up_scale), _scaled(down, down_scale), *others]
        out, _, _ = expert_layer(*dense, *arguments[-3:], rounded=rounded)
        return self.unwritten(x).copy_(out)

    def unwritten(self, *arguments: Any) -> Tensor:
        return arguments[0].new_empty(arguments[0].shape)

    def flops(self, *shapes: Any, out_shape: Any) -> int:
        down, expert_ids = shapes[2:4]
        return 6 * expert_ids.numel() * down[1] * down[2]

    def listed(self, *arguments: Any) -> Problem:
        return problem_of(moe.parse, *self._call(*arguments), moe.NAMES)


QUANTIZE, SCALED, SCALED_LAYER = _Quantize(), _Scaled(), _ScaledLayer()
