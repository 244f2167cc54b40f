"""The quantised and tf32 mainloops in each skeleton, and the kernels that convert for them."""

from dataclasses import replace

import numpy as np
import pytest
from test_experts import gpt_oss, layer
from test_experts import run as run_layer
from test_grouped import TWO_SMS, gathering_rows, regrouped, rows_in

from harness.emulator import emulate, reference, seeded_inputs
from harness.emulator.verdict.quantised import quantised
from harness.kernels.building import steps_of
from harness.kernels.conversions import quantising
from harness.kernels.grouped.family import Grouped
from harness.kernels.packed.family import Packed
from harness.kernels.persistent.family import Persistent
from harness.kernels.portable.family import Portable
from harness.kernels.skinny.family import Skinny
from harness.ops.custom.steps import custom_steps
from harness.spec import SCALE_A, SCALE_B, A, B, BlockScales, D, Problem, ceil_div
from harness.spec.aspects.block_scales import row_scales
from harness.spec.aspects.packed_weights import MXFP4_PACKING, PackedWeights, Packing
from harness.spec.dtypes import BF16, E4M3, FP32, INT32, UINT8
from harness.spec.formats import Numerics
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

MXFP4 = PackedWeights(MXFP4_PACKING)


def scaled(shape, dtype="e4m3", epilogue="none"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(BlockScales())


def by_row(problem):
    """With a scale for each row of B."""
    scales = Matrix.dense(problem.b.rows, ceil_div(problem.k, 128), FP32)
    return problem.with_operands({SCALE_B: scales.stacked(*(x.size for x in problem.b.batch))})


def int4(group=128, zeros=False):
    return PackedWeights(Packing(group=group, has_zeros=zeros))


def packed(shape, weights, dtype="bf16", epilogue="none"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(weights)


def requantised(problem, **changes):
    return problem.replace(quantisation=replace(problem.quantisation, **changes))


def with_fp32_scales(problem):
    packing = problem.quantisation.packing._replace(scale_dtype=FP32)
    b = Matrix.dense(*packing.shape_of(problem.n, problem.k), UINT8)
    return requantised(problem, packing=packing).replace(b=b)


def reordered(problem):
    length = problem.n if problem.quantisation.is_transposed else problem.k
    return requantised(problem, order=Matrix.dense(1, length, INT32))


def transposed(problem):
    b = Matrix.dense(*problem.quantisation.packing.shape_of(problem.k, problem.n), UINT8)
    return requantised(problem, is_transposed=True).replace(b=b)


def in_tf32(problem):
    return problem.replace(numerics=Numerics(tf32=True))


def first_of_a_layer(n, k=272):
    """Gathered and gated, with a quantised output."""
    both = gathering_rows(rows_in(3, (70, 2 * n, k), "e4m3")).with_aspects(BlockScales())
    half, d = replace(both.b, rows=n), Matrix.aligned(70, n, E4M3)
    problem = both.replace(n=n, b=half, up=half, d=d, activation="silu", scale_d=row_scales(d))
    return regrouped(requantised(problem, up_row=n), zeroes_the_rest=False)


def run(problem, config, given=None, integers=False):
    inputs = {**seeded_inputs(problem, integers=integers)}
    for operand, values in (given or {}).items():
        inputs[operand][...] = values
    result = emulate(custom_steps(problem, config, TWO_SMS), problem, inputs, device=TWO_SMS)
    assert not result.findings, f"{problem.key} on {config}:\n{result.findings[0]}"
    return result.output.astype(float)


SPLIT, SPLIT_SWAPPED = Skinny(128, 104, 2, 2), Skinny(64, 16, 1, 2, swapped=1)
WIDE, DECODING = Persistent(128, 256, 2, 2), Packed(64, 16, 1, 2, swapped=1)
FORMS = {
    "scales, a 16-bit A": (scaled((9, 136, 400), "bf16", "bias_gelu"), SPLIT_SWAPPED),
    "scales by row, split-K": (by_row(scaled((72, 40, 1040))), Persistent(64, 56, 1, schedule=1)),
    "scales, portable": (scaled((5, 131, 130)), Portable()),
    "scales, a quantised output": (first_of_a_layer(136), Grouped(16, 256, 1)),
    "int4, persistent": (
        with_fp32_scales(packed((72, 264, 200), int4(64), "fp16", "bias")),
        Packed(256, 64, 2, 0, 2, swapped=1),
    ),
    "int4, reordered": (reordered(packed((9, 72, 264), int4(32, True))), DECODING),
    "MXFP4, grouped": (
        rows_in(3, (20, 136, 264), "fp16").with_aspects(MXFP4),
        Grouped(128, 16, 1, swapped=1, half_ring=1, a_box=16),
    ),
    "MXFP4, transposed": (transposed(packed((9, 72, 40), MXFP4)), Portable()),
    # Expanded, and then repacked: a single column is a pitch of one element.
    "int4, transposed, a K of 1": (transposed(packed((9, 24, 1), int4())), Persistent(64, 32, 1)),
    "tf32": (in_tf32(Problem.gemm(72, 40, 100, "fp32")), Persistent(64, 32, 1)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_right(form):
    run(*FORMS[form])


@pytest.mark.parametrize(
    "problem",
    [layer((5, 136, 144)).with_aspects(BlockScales()), gpt_oss((5, 40, 96)).with_aspects(MXFP4)],
    ids=str,
)
def test_an_expert_layer_is_right(problem):
    assert run_layer(problem)[D].any()


def quantize(rows, x):
    sizes = [axis.size for axis in x.batch]
    scales = Matrix.dense(ceil_div(x.rows, rows), ceil_div(x.cols, 128), FP32).stacked(*sizes)
    return quantising(x, Matrix.dense(x.rows, x.cols, E4M3).stacked(*sizes), scales)


@pytest.mark.parametrize(
    "problem",
    [
        quantize(1, Matrix.dense(9, 131, FP32).stacked(2)),
        quantize(128, Matrix.dense(130, 136, BF16)),
    ],
    ids=["by row, batched", "in squares"],
)
def test_quantize_is_right_to_the_bit_and_a_block_of_zeros_is_finite(problem):
    inputs = seeded_inputs(problem)
    inputs[A][..., 128:] = 0
    result = emulate(steps_of("quantize", problem, TWO_SMS), problem, inputs, device=TWO_SMS)
    assert not result.findings, result.findings[0]
    assert abs(result.output.astype(float)).max() == 448 and not result.output[..., 128:].any()
    assert (result.outputs[Operand.SCALE_D] > 0).all()


def test_the_reference_quantises_each_block_by_itself():
    x = np.array([[1.0] * 127 + [-3.5, 7, 0.3]])
    values, scales = quantised(x)
    assert scales.tolist() == [[2**-7, 2**-6]] and values[0, 126:].tolist() == [128, -448, 448, 20]


@pytest.mark.parametrize(("k", "want"), [(144, 192), (192, 384), (320, 1664)])
def test_a_partial_last_block_has_its_own_scale(k, want):
    given = {A: 1, B: 1, SCALE_A: 4 ** np.arange(ceil_div(k, 128)), SCALE_B: 1}
    assert (run(scaled((65, 200, k)), SPLIT, given) == want).all()


@pytest.mark.parametrize(("m", "config"), [(136, WIDE), (65, SPLIT), (24, SPLIT_SWAPPED)], ids=str)
def test_every_block_scale_reaches_its_own_elements(m, config):
    random = np.random.default_rng(0)
    of_a, of_b = (2.0 ** random.integers(4, size=(rows, 4)) for rows in (m, 3))
    got = run(scaled((m, 384, 512)), config, {A: 1, B: 1, SCALE_A: of_a, SCALE_B: of_b})
    assert (got == (128 * of_a @ of_b.T).repeat(128, axis=1)).all()


def test_the_identity_gives_the_dequantised_weight():
    problem = packed((136, 72, 136), int4(32, True))
    weight = problem.quantisation.numbers(B, seeded_inputs(problem), 72, 136)
    assert (run(problem, DECODING, {A: np.eye(136)}) == weight.T).all()


def test_a_row_of_a_4_bit_product_does_not_depend_on_m():
    a = np.random.default_rng(0).integers(-4, 5, (65, 200))
    problems = (packed((m, 72, 200), int4(32, True)) for m in (1, 2, 65))
    rows = [run(problem, DECODING, {A: a[: problem.m]})[0].tolist() for problem in problems]
    assert any(rows[0]) and rows[0] == rows[1] == rows[2]


def test_tf32_rounds_to_nearest_and_the_bound_fails_truncation():
    problem, config = FORMS["tf32"]
    assert (run(problem, config, {A: 1 + 3 / 4096, B: 1}) == 100 * (1 + 1 / 1024)).all()
    inputs = seeded_inputs(problem)
    a, b = ((inputs[o].view("u4") & 0xFFFFE000).view("f4").astype(float) for o in (A, B))
    right = reference(problem, inputs)
    assert right.wrong(a @ b.T).mean() > 0.5 and not right.wrong(inputs[A] @ inputs[B].T).any()
