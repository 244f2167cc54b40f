"""The grouped kernel in each of its forms, on tiles so small that a block takes several."""

from dataclasses import replace

import numpy as np
import pytest

from harness.emulator import SMALL_H100, emulate, seeded_inputs
from harness.kernels.building import steps_of
from harness.spec import OFFSETS, A, B, Problem, RowGroups
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.dtypes import FP32, INT32
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand

SMALL = {"BLOCK_M": 64, "BLOCK_N": 64, "CONSUMERS": 1}
TWO_CONSUMERS = {"BLOCK_M": 128, "BLOCK_N": 64}
NARROWING = SMALL | {"SWAPPED": 1, "GRAIN": 16, "A_BOX": 16}
DECODING = SMALL | {"BLOCK_M": 16, "HALF_RING": 1}
TWO_SMS = replace(SMALL_H100, sms=2, resident_clusters=(2, 1))


def run(problem, knobs, given=None, kernel="grouped"):
    steps = steps_of(kernel, problem, TWO_SMS, knobs)
    result = emulate(steps, problem, {**seeded_inputs(problem), **(given or {})}, device=TWO_SMS)
    assert not result.findings, f"{problem.key} with {knobs}:\n{result.findings[0]}"
    return result.output


def ends(*offsets):
    return {OFFSETS: np.array([offsets])}


def rows_in(groups, shape=(200, 72, 136), dtype="bf16", epilogue="none"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(RowGroups(groups))


def depth_in(groups, shape=(72, 88, 240)):
    return Problem.gemm(*shape, "bf16").with_aspects(DepthGroups(groups))


def regrouped(problem, **changes):
    return problem.replace(grouping=replace(problem.grouping, **changes))


def gathering_rows(problem):
    problem = problem.replace(a=Matrix.dense(50, problem.k, problem.dtype))
    return regrouped(problem, sources=Matrix.dense(1, problem.m, INT32))


def gathering_depth(problem, operand):
    shorter = Matrix.dense(50, problem.operands[operand].rows, problem.dtype).T
    problem = problem.with_operands({operand: shorter})
    return regrouped(problem, sources=Matrix.dense(1, problem.k, INT32), gathered=operand)


def mn_major_b(problem):
    b = Matrix.dense(problem.k, problem.b.rows, problem.dtype).T
    return problem.replace(b=b.stacked(problem.grouping.count))


def gated(problem, interleaved=False, saves=False):
    """With biases and gpt-oss's clamp if `interleaved`."""
    count, n, dtype = problem.grouping.count, problem.n, problem.dtype
    problem = problem.replace(
        preactivation=Matrix.dense(problem.m, 2 * n, dtype) if saves else None
    )
    if not interleaved:
        return problem.replace(up=problem.b, activation="silu")
    b = Matrix.dense(2 * n, problem.k, dtype).stacked(count)
    bias = Matrix(1, n, dtype, 2 * n, 2, batch=(Axis(count, 2 * n),))
    return problem.replace(b=b, interleaved=True, bias=bias, up_bias=bias, limit=7.0)


def batch_of_one_axis():
    problem = Problem.dense("gemm", (40, 24, 72), "fp16", "bias_gelu").with_aspects(Batch((5,)))
    return problem.replace(b=problem.b.along(Axis(5, 0)), bias=problem.bias.stacked(5))


def batch_of_heads():
    """A is `[2, M, 3, K]` in memory, and C is the same for every head."""
    problem = Problem.gemm(136, 64, 72, "bf16").with_aspects(Batch((2, 3)))
    a = Matrix(136, 72, problem.dtype, 3 * 72, batch=(Axis(2, 136 * 3 * 72), Axis(3, 72)))
    c = Matrix.dense(136, 64, FP32).along(Axis(2, 136 * 64), Axis(3, 0))
    return problem.replace(a=a, c=c, beta=0.5, alpha=2.0)


def batch_of_three_axes():
    problem = Problem.gemm(24, 72, 40, "bf16").with_aspects(Batch((2, 2, 2)))
    a = problem.a.along(Axis(2, 0), Axis(2, 24 * 40), Axis(2, 0))
    return problem.replace(a=a, b=problem.b.along(Axis(2, 72 * 40), Axis(2, 0), Axis(2, 0)))


def batch_of_fp8():
    problem = Problem.gemm(40, 24, 272, "e4m3").with_aspects(Batch((3,)))
    of_a, of_b = (Matrix.dense(1, rows, FP32).stacked(3) for rows in (40, 24))
    return problem.replace(scale_a=of_a, scale_b=of_b)


FORMS = {
    "a broadcast weight": (batch_of_one_axis(), SMALL),
    "heads": (batch_of_heads(), TWO_CONSUMERS),
    "three axes": (batch_of_three_axes(), SMALL | {"CLUSTER_N": 2}),
    "a batch of fp8": (batch_of_fp8(), SMALL),
    "a batch of tiles under 64 rows": (
        Problem.gemm(70, 72, 72, "bf16").with_aspects(Batch((2,))),
        DECODING | {"BLOCK_M": 32},
    ),
    "bias and activation": (rows_in(4, (300, 72, 136), epilogue="bias_relu"), TWO_CONSUMERS),
    "the rest unwritten": (regrouped(rows_in(4), zeroes_the_rest=False), SMALL),
    "narrowing": (rows_in(5, epilogue="bias"), NARROWING),
    "sharing B": (rows_in(4), SMALL | {"CLUSTER_M": 2}),
    "sharing A": (rows_in(4, (200, 136, 72)), SMALL | {"CLUSTER_N": 2}),
    "narrowing, sharing B": (rows_in(4), NARROWING | {"CLUSTER_M": 2}),
    "half a ring": (rows_in(4, (40, 72, 136)), DECODING),
    "MN-major B": (mn_major_b(rows_in(4)), SMALL),
    "fp8": (rows_in(3, (100, 72, 272), "e4m3"), SMALL),
    "gathered and gated": (gated(gathering_rows(rows_in(4, (200, 40, 136)))), TWO_CONSUMERS),
    "gathered, half a ring": (gated(gathering_rows(rows_in(4, (40, 40, 136)))), DECODING),
    "gathered, narrowing": (gathering_rows(rows_in(4)), NARROWING),
    "interleaved and saved": (gated(rows_in(3, (100, 40, 72)), True, True), SMALL),
    "gated MN-major B, saved": (
        gated(mn_major_b(rows_in(3, (100, 72, 72))), saves=True),
        SMALL | {"BLOCK_N": 128},
    ),
    "along K": (depth_in(4, (136, 72, 240)), TWO_CONSUMERS),
    "along K, sharing B": (depth_in(3), SMALL | {"CLUSTER_M": 2}),
    "along K, gathering A": (gathering_depth(depth_in(3), A), SMALL),
    "along K, gathering B": (gathering_depth(depth_in(3), B), TWO_CONSUMERS | {"BLOCK_N": 128}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_right(form):
    run(*FORMS[form])


@pytest.mark.parametrize(
    "problem",
    [
        batch_of_one_axis(),
        gated(gathering_rows(rows_in(3, (70, 9, 35))), True, True),
        gathering_depth(depth_in(3, (7, 70, 50)), B),
    ],
    ids=str,
)
def test_the_portable_kernel_takes_the_same_forms(problem):
    run(problem, {}, kernel="portable")


@pytest.mark.parametrize(
    ("offsets", "sizes"),
    [
        ([10, 10, 61], [10, 0, 51]),
        ([0, 0, 0], [0, 0, 0]),
        ([50, 20, 70], [50, 0, 20]),
        ([-5, 2**31 - 1, 3], [0, 96, 0]),
        # A warp holds 128 offsets at a time. The second 128 all fall, and the third do not.
        ([5] * 127 + [50] + [7] * 128 + [52, 90], [5, *[0] * 126, 45, *[0] * 128, 2, 38]),
    ],
)
def test_each_group_gets_its_own_weight_whatever_the_offsets_hold(offsets, sizes):
    factors = np.arange(len(offsets)) % 200 + 1
    given = {A: np.ones((96, 16)), B: np.ones((8, 16)) * factors[:, None, None], **ends(*offsets)}
    got = run(rows_in(len(offsets), (96, 8, 16)), SMALL, given)
    want = [*(16 * factors).repeat(sizes), *[0] * (96 - sum(sizes))]
    assert (got == np.array(want)[:, None]).all()


@pytest.mark.parametrize("knobs", [SMALL, NARROWING], ids=["plain", "narrowing"])
def test_a_group_of_nan_rows_leaves_the_others_bits_alone(knobs):
    problem = rows_in(3, (134, 24, 72), epilogue="bias" if knobs is NARROWING else "none")
    inputs = {**seeded_inputs(problem), **ends(3, 133, 134)}
    clean = run(problem, knobs, inputs)
    inputs[A][3:133] = inputs[B][1] = np.nan
    spoilt, others = run(problem, knobs, inputs), [0, 1, 2, 133]
    assert clean[others].any() and spoilt[others].tobytes() == clean[others].tobytes()


def test_a_stretch_of_nan_leaves_the_others_bits_alone():
    problem = depth_in(3, (24, 40, 134))
    inputs = {**seeded_inputs(problem), **ends(3, 133, 134)}
    clean = run(problem, SMALL, inputs)
    inputs[A][:, 3:133] = inputs[B][:, 3:133] = np.nan
    assert clean[::2].any() and run(problem, SMALL, inputs)[::2].tobytes() == clean[::2].tobytes()


@pytest.mark.parametrize(
    ("offsets", "depths"),
    [
        ([0, 37, 37, 237, 237], [0, 37, 0, 200, 0]),
        ([0] * 5, [0] * 5),
        ([-3, 50, 20, 70, 2**31 - 1], [0, 50, 0, 20, 170]),
    ],
)
def test_each_stretch_is_summed_once_and_an_empty_one_is_zero(offsets, depths):
    given = {A: np.ones((24, 240)), B: np.ones((40, 240)), **ends(*offsets)}
    got = run(depth_in(5, (24, 40, 240)), SMALL, given)
    assert (got == np.array(depths)[:, None, None]).all()


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize(
    "problem", [rows_in(5, (330, 72, 832)), depth_in(30, (72, 72, 240))], ids=["along M", "along K"]
)
def test_drawn_tiles_are_each_computed_and_leave_no_ticket_over(problem, cluster):
    steps = steps_of("grouped", problem, TWO_SMS, SMALL | {"CLUSTER_N": cluster})
    assert steps[0].launch.args["dealing"]["tickets"]["count"]
    result = emulate(steps, problem, device=TWO_SMS)
    assert not result.findings, result.findings[0]
    assert int.from_bytes(bytes(result.workspaces["tickets"]), "little") >= 0x7FD3FFA97FB50000


def test_sources_outside_every_group_are_never_followed():
    problem = gathering_rows(rows_in(2))
    sources = np.where(np.arange(problem.m) < 70, 7, 2**30)[None]
    run(problem, NARROWING, {**ends(30, 70), Operand.SOURCES: sources})
