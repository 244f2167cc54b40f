"""Right and wrong results of quantised and tf32 problems, to try the checker on."""

from dataclasses import replace

import numpy as np
from grouped_results import result_of

from harness.emulator.verdict.product import in_tf32, numbers_of_a, product_of
from harness.emulator.verdict.quantised import quantised
from harness.kernels.conversions import quantising
from harness.spec import BIAS, SCALE_A, SCALE_B, A, B, BlockScales, D, Problem, RowGroups, ceil_div
from harness.spec.aspects.aspect import SINGLE
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.block_scales import rows_sharing
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.int4_weights import Int4Weights
from harness.spec.aspects.packed_weights import CODE_BYTES, MXFP4_PACKING, PackedWeights, Packing
from harness.spec.dtypes import BF16, E4M3, FP32, INT32, UINT8
from harness.spec.formats import Numerics
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

NIBBLES, NEIGHBOUR, TRUNCATES = "swaps two nibbles", "a neighbour's scale", "truncates"


def _product(dtype, *aspects, shape=(70, 200, 272), epilogue="none"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(*aspects)


def _layer(*aspects, dtype="bf16"):
    return _product(dtype, Experts(4, 2), *aspects, shape=(9, 256, 384), epilogue="bias_silu")


def _quantize(rows):
    x = Matrix.dense(130, 136, BF16)
    return quantising(x, replace(x, dtype=E4M3), Matrix.dense(ceil_div(130, rows), 2, FP32))


def _transposed_and_reordered():
    packing = Packing(group=64, scale_dtype=FP32)
    own = PackedWeights(packing, Matrix.dense(1, 200, INT32), is_transposed=True)
    b = Matrix.dense(*packing.shape_of(272, 200), UINT8)
    return _product("bf16").replace(b=b, quantisation=own)


_SCALED, _MXFP4, _TF32 = BlockScales(), PackedWeights(MXFP4_PACKING), Numerics(tf32=True)
# Each with the mistake that must fail it.
CASES = {
    "block scales": (_product("e4m3", _SCALED, epilogue="bias"), NEIGHBOUR),
    "1x128 on B": (
        _product("e4m3", Batch((2,)), _SCALED).with_operands({SCALE_B: Matrix.dense(200, 3, FP32)}),
        NEIGHBOUR,
    ),
    "a 16-bit A, grouped": (_product("fp16", RowGroups(3), _SCALED), NEIGHBOUR),
    "an fp8 layer": (_layer(_SCALED, dtype="fp16"), NEIGHBOUR),
    "int4": (_product("bf16", PackedWeights(Packing(group=32, has_zeros=True))), NIBBLES),
    "int4, transposed": (_transposed_and_reordered(), NIBBLES),
    "MXFP4, grouped": (_product("fp16", RowGroups(3), _MXFP4), NIBBLES),
    "an MXFP4 layer": (_layer(_MXFP4), NIBBLES),
    "stage 13": (_product("fp16", Int4Weights()), NEIGHBOUR),
    "tf32": (_product("fp32", shape=(16, 24, 4096)).replace(numerics=_TF32), TRUNCATES),
    "tf32, batched": (_product("fp32", Batch((2,))).replace(numerics=_TF32), TRUNCATES),
    "quantize by row": (_quantize(1), NEIGHBOUR),
    "quantize in squares": (_quantize(128), TRUNCATES),
}


def outputs_of(problem, arrays, mistake=None):
    given = {o: np.array(x) for o, x in arrays.items()}
    if problem.op == "quantize":
        return _quantized(problem, given[A], mistake)
    if mistake == NEIGHBOUR:
        scales = given.get(Operand.SCALE_DOWN, given[SCALE_B])
        scales[..., -1] = scales[..., -2]
    if mistake == NIBBLES:  # in one byte of each row's 64
        blocks = given[B].reshape(
            *given[B].shape[:-1], -1, problem.quantisation.packing.block_bytes
        )
        byte = blocks[..., :CODE_BYTES:64]
        byte[...] = byte << 4 | byte >> 4
    if mistake == TRUNCATES:
        given |= {o: (given[o].view("u4") & 0xFFFFE000).view("f4") for o in (A, B)}
    if isinstance(problem.grouping, Experts):
        return {D: _through_a_layer(problem, given)}
    sums = product_of(problem, in_tf32(given) if problem.numerics.tf32 else given).sums
    assert problem.grouping == SINGLE or not problem.bias
    return {D: sums + (given[BIAS].astype(float) if problem.bias else 0)}


def _quantized(problem, x, mistake):
    values, scales = quantised(x, rows_sharing(problem.operands[Operand.SCALE_D], problem.m))
    if mistake == TRUNCATES:
        values = (values.view("u1") & 0xFE).view(values.dtype)
    return {D: values, Operand.SCALE_D: scales[::-1] if mistake == NEIGHBOUR else scales}


def _through_a_layer(problem, given):
    own, n, k = problem.quantisation, problem.n, problem.k
    numbers = {
        A: numbers_of_a(problem, given),
        B: own.numbers(B, given, 2 * n, k),
        Operand.DOWN: own.numbers(Operand.DOWN, given, k, n),
    }

    def through_e4m3(hidden):
        values, scales = quantised(hidden[None])
        return own.numbers(A, {A: values, SCALE_A: scales}, 1, n)[0]

    between = through_e4m3 if isinstance(own, BlockScales) else None
    return result_of(problem, given | numbers, between=between)
