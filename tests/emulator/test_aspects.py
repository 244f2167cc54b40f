"""Stages 11 to 13 on inputs whose right answers are worked out here, and not by the reference."""

import numpy as np
import pytest
from support import padded

from harness.emulator import SMALL_H100, emulate, seeded_inputs
from harness.spec import OFFSETS, SCALE_A, SCALE_B, A, B, Problem, RowGroups
from harness.spec.dtypes import FP32
from harness.spec.matrix import Matrix
from harness.stage import find_stage


def problem_of(number, shape):
    return padded(find_stage(number).problems[0].dense_at(shape))


def run(number, problem, given):
    """`given` replaces some of the small-integer inputs."""
    inputs = seeded_inputs(problem, integers=True)
    for operand, values in given.items():
        inputs[operand][...] = values
    return emulate(find_stage(number).steps(problem, SMALL_H100), problem, inputs), inputs


def output(number, problem, given):
    result, _ = run(number, problem, given)
    assert not result.findings, result.findings[0]
    return result.output.astype(float)


def grouped(rows, groups):
    return Problem.gemm(rows, 24, 16, "bf16").with_aspects(RowGroups(groups))


@pytest.mark.parametrize(
    ("rows", "offsets", "sizes"),
    [
        (96, [10, 10, 61], [10, 0, 51]),
        (96, [0, 0, 0], [0, 0, 0]),
        (96, [50, 20, 70], [50, 0, 20]),
        (96, [-5, 2**31 - 1, 3], [0, 96, 0]),
        (256, [128, 256], [128, 128]),
        (128, [1, 2, 3], [1, 1, 1]),  # the most tiles that the grid has room for
    ],
)
def test_each_group_gets_its_own_weight_and_the_rest_is_zero(rows, offsets, sizes):
    factors = np.arange(1, len(offsets) + 1)
    given = {A: 1, B: factors[:, None, None], OFFSETS: offsets}
    got = output("11", grouped(rows, len(offsets)), given)
    want = [*(16 * factors).repeat(sizes), *[0] * (rows - sum(sizes))]
    assert (got == np.array(want)[:, None]).all()


def test_a_group_of_nan_leaves_the_others_bits_alone():
    problem, offsets = grouped(134, 3), {OFFSETS: [3, 133, 134]}
    clean, inputs = run("11", problem, offsets)
    inputs[A][3:133] = inputs[B][1] = np.nan
    spoilt, _ = run("11", problem, inputs)
    others = [0, 1, 2, 133]
    assert clean.output[others].any() and np.isnan(spoilt.output[3:133]).all()
    assert spoilt.output[others].tobytes() == clean.output[others].tobytes()


@pytest.mark.parametrize(("k", "want"), [(144, 192), (192, 384), (320, 1664)])
def test_a_partial_last_block_has_its_own_scale(k, want):
    given = {A: 1, B: 1, SCALE_A: 4 ** np.arange(-(-k // 128)), SCALE_B: 1}
    assert (output("12", problem_of("12", (65, 200, k)), given) == want).all()


@pytest.mark.parametrize("other_way_round", [False, True])
def test_every_block_scale_reaches_its_own_elements(other_way_round):
    problem, random = problem_of("12", (384, 384, 512)), np.random.default_rng(0)
    if other_way_round:
        scales = {SCALE_A: Matrix.dense(384, 4, FP32), SCALE_B: Matrix.dense(4, 3, FP32).T}
        problem = problem.with_operands(scales)
    of_a, of_b = 2.0 ** random.integers(4, size=(384, 4)), 2.0 ** random.integers(4, size=(3, 4))
    got = output("12", problem, {A: 1, B: 1, SCALE_A: of_a, SCALE_B: of_b})
    assert (got == (128 * of_a @ of_b.T).repeat(128, axis=1)).all()


def packed(codes):
    """As docs/stage-contract.md has it."""
    words = np.zeros((len(codes), -(-codes.shape[1] // 128) * 16), np.uint32)
    for k, column in enumerate(codes.T.astype(np.uint32)):
        group, w, j, t, e = k // 128, k % 128 // 32, k % 32 // 8, k % 8 // 2, k % 2
        words[:, 16 * group + 4 * t + w] |= column << 4 * (4 * e + j)
    return words


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_the_identity_gives_the_dequantised_weight(dtype):
    k, random = 200, np.random.default_rng(0)
    problem = Problem.gemm(k, 72, k, dtype).with_aspects(*find_stage("13").aspects)
    codes, scales = random.integers(16, size=(72, k)), random.choice([-2, 0, 0.25, 3], (72, 2))
    got = output("13", problem, {A: np.eye(k), B: packed(codes), SCALE_B: scales})
    assert ((codes - 8) * scales.repeat(128, axis=1)[:, :k] == got.T).all()


def test_a_row_of_an_int4_product_does_not_depend_on_m():
    _, inputs = run("13", problem_of("13", (65, 72, 200)), {})
    rows = [
        output("13", problem_of("13", (m, 72, 200)), inputs | {A: inputs[A][:m]})[0].tolist()
        for m in (1, 2, 65)
    ]
    assert any(rows[0]) and rows[0] == rows[1] == rows[2]
