"""`moe`'s two weights, in whichever format they come."""

from collections.abc import Mapping
from typing import NamedTuple

from harness.ops.arrays.argument import Argument
from harness.ops.packed_weight import Described
from harness.ops.request import Options
from harness.spec import SCALE_B, A, B, BlockScales, ceil_div
from harness.spec.aspects.aspect import UNQUANTISED, Quantisation
from harness.spec.aspects.block_scales import BLOCK
from harness.spec.aspects.packed_weights import PackedWeights
from harness.spec.dtypes import BF16, E4M3, FP16, FP32
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


class LayerWeights(NamedTuple):
    sizes: tuple[int, int, int]  # E, I and H
    gate_up: Matrix
    down: Matrix
    quantisation: Quantisation


def layer_weights(
    arguments: Mapping[Operand, Argument], options: Options, x: Matrix
) -> LayerWeights:
    gate_up, down = arguments[B], arguments[Operand.DOWN]
    scales = arguments.get(SCALE_B), arguments.get(Operand.SCALE_DOWN)
    if options.packing or any(scales):
        arguments[A].dtype(FP16, BF16)
    if options.packing and options.down_packing:
        first, second = Described.of(options.packing), Described.of(options.down_packing)
        sizes = _sizes((*gate_up.shape[:-2], *first.shape), (*down.shape[:-2], *second.shape), x)
        if (
            first.packing != second.packing
            or first.is_transposed
            or second.is_transposed
            or any(scales)
        ):
            raise InputError(
                f"`gate_up` has {first.packing} and `down` {second.packing}: pack them alike, as "
                "[E,2I,H] and [E,H,I], and pass them with no `.mT` and no other scales"
            )
        packed = first.bytes_in(gate_up), second.bytes_in(down)
        return LayerWeights(sizes, *packed, PackedWeights(first.packing))
    sizes = _sizes(gate_up.shape, down.shape, x)
    is_fp8 = any(scales) or gate_up.dtype_name == E4M3.numpy_name
    b, d = (
        w.last_two.matrix(w.dtype(E4M3 if is_fp8 else x.dtype)).along(*w.leading)
        for w in (gate_up, down)
    )
    if not is_fp8:
        return LayerWeights(sizes, b, d, UNQUANTISED)
    if not scales[0] or not scales[1]:
        raise InputError(
            "fp8 experts need their block scales: pass `gate_up_scale` and `down_scale`"
        )
    return LayerWeights(
        sizes, b, d, BlockScales(None, _scales(scales[0], b), _scales(scales[1], d))
    )


def _sizes(gate_up: tuple[int, ...], down: tuple[int, ...], x: Matrix) -> tuple[int, int, int]:
    if len(gate_up) != 3 or gate_up[1] % 2 or gate_up[2] != x.cols:
        raise InputError(
            f"`gate_up` has shape {gate_up}: it must be [E,2I,{x.cols}], since `x` has shape "
            f"{(x.rows, x.cols)}. For a model that stores [E,H,2I], pass `gate_up.mT`"
        )
    count, n, k = gate_up[0], gate_up[1] // 2, x.cols
    if down != (count, k, n):
        raise InputError(
            f"`down` has shape {down}: it must be {(count, k, n)}, as `gate_up` is {gate_up}"
        )
    return count, n, k


def _scales(given: Argument, weight: Matrix) -> Matrix:
    count, blocks = weight.batch[0].size, ceil_div(weight.cols, BLOCK)
    square, by_row = (count, ceil_div(weight.rows, BLOCK), blocks), (count, weight.rows, blocks)
    why = f"for blocks of {BLOCK} x {BLOCK}, or {by_row} for 1 x {BLOCK}"
    return given.stack(by_row if given.shape == by_row else square, given.dtype(FP32), why)
