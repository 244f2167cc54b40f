"""The checker of batches, groups and expert layers, with its kernels compiled for the CPU."""

from dataclasses import replace

import pytest
from grouped_results import MISTAKES, MISTAKES_OF_A_LAYER
from host_lab import InNumPy, array_at, host_kernels

from harness.lab.check.bound import Inputs
from harness.lab.check.checker import Checker
from harness.lab.check.references import products
from harness.lab.timing import buffers
from harness.lab.timing.provider import require_room
from harness.lab.timing.traffic import bytes_touched
from harness.spec import OFFSETS, A, B, D, Problem, RowGroups
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import ExpertGradients, Experts
from harness.spec.dtypes import BF16, INT64
from harness.spec.errors import InputError
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import Operand

INPUTS = Inputs(1), Inputs(2, integers=True)


def product(aspect, shape, dtype="bf16", epilogue="none"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(aspect)


BATCH = product(Batch((2, 3)), (9, 24, 40), "fp16", "bias")
BATCH = BATCH.replace(bias=BATCH.bias.along(Axis(2, 24), Axis(3, 0)))
ROWS = product(RowGroups(5), (70, 24, 40), epilogue="bias_silu")
DEPTHS = product(DepthGroups(4), (9, 24, 200), epilogue="bias")
LAYER = product(Experts(6, 3), (12, 1024, 192), epilogue="bias_silu")
GPT_OSS = product(Experts(4, 2, alternates=True), (9, 72, 40), "fp16", "bias").replace(limit=7.0)
HEADS = Matrix.strided(9, 40, BATCH.dtype, 250, offset=2).along(Axis(2, 120), Axis(3, 40))
RIGHT = [
    *(BATCH, ROWS, DEPTHS, LAYER, GPT_OSS),
    BATCH.replace(a=HEADS, b=BATCH.b.along(), c=BATCH.d, beta=0.5, alpha=2.0),
    product(Batch((7,)), (1, 1, 1)),
    ROWS.replace(b=Matrix.dense(40, 24, BF16).stacked(5).T, bias=ROWS.bias.along()),
    ROWS.replace(c=ROWS.d, beta=1.0),
    product(Experts(8, 2), (1, 8, 8), epilogue="silu"),
    product(Experts(2, 2), (40, 300, 2048), "fp16", "silu"),
    GPT_OSS.with_operands(
        {
            Operand.DOWN: Matrix.dense(72, 40, GPT_OSS.dtype).stacked(4).T,
            Operand.EXPERT_IDS: Matrix.dense(9, 2, INT64),
            Operand.EXPERT_WEIGHTS: Matrix.dense(9, 2, GPT_OSS.dtype),
        }
    ),
]


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(products, "_MOST_IN_A_CALL", 4)
    return host_kernels(monkeypatch)


def verdicts(problem, kernels, run, inputs=INPUTS):
    checker, found = Checker(problem, kernels), []
    for each in inputs:
        checker.load(each)
        found.append(checker.check(run))
    return found


@pytest.mark.parametrize("problem", RIGHT, ids=str)
def test_a_right_result_passes(problem, kernels):
    found = verdicts(problem, kernels, InNumPy(problem))
    assert [verdict.fault for verdict in found] == [None, None]


@pytest.mark.parametrize(
    ("problem", "mistake"),
    [
        *((problem, mistake) for problem in (BATCH, ROWS, LAYER) for mistake in MISTAKES[:2]),
        *((problem, MISTAKES[2]) for problem in (ROWS, DEPTHS, LAYER)),
        (DEPTHS, MISTAKES[0]),
        *((problem, mistake) for problem in (LAYER, GPT_OSS) for mistake in MISTAKES_OF_A_LAYER),
    ],
    ids=str,
)
def test_one_wrong_product_or_token_fails(problem, mistake, kernels):
    (verdict,) = verdicts(problem, kernels, InNumPy(problem, mistake), INPUTS[:1])
    assert "elements are wrong" in verdict.fault


def test_a_peers_wider_bound_still_fails_a_wrong_layer(kernels):
    run = InNumPy(LAYER, "another's weights")
    assert verdicts(LAYER, kernels, run, [Inputs(1, for_peer=True)])[0].fault


def test_gpt_oss_without_its_clamp_fails(kernels):
    assert verdicts(GPT_OSS, kernels, InNumPy(GPT_OSS.replace(limit=1e3)), INPUTS[1:])[0].fault


class Spoiling(InNumPy):
    def __init__(self, problem, spoil):
        super().__init__(problem)
        self.spoil = spoil

    def __call__(self, addresses, stream):
        super().__call__(addresses, stream)
        self.spoil(*(array_at(addresses[o], self.problem.operands[o]) for o in (D, A)))


def test_a_fault_names_its_place_in_the_batch(kernels):
    run = Spoiling(BATCH, lambda d, _: d.__setitem__((1, 2, 3, 4), 99))
    assert "D[1, 2, 3, 4] is 99" in verdicts(BATCH, kernels, run)[0].fault


def test_rows_in_no_group_must_be_zero_or_untouched(kernels):
    run = Spoiling(ROWS, lambda d, _: d[-1].fill(1))
    assert "rows 69 to 69" in verdicts(ROWS, kernels, run)[0].fault
    sparing = ROWS.replace(grouping=replace(ROWS.grouping, zeroes_the_rest=False))
    assert "wrote outside D" in verdicts(sparing, kernels, InNumPy(sparing))[0].fault


def test_an_ordinary_product_is_checked_by_the_same_kernels(kernels):
    class Ordinary(InNumPy):
        def __call__(self, addresses, stream):
            a, b, d = (array_at(addresses[o], self.problem.operands[o]) for o in (A, B, D))
            d[...] = a.astype(float) @ b.astype(float).T * (self.mistake or 1)

    problem = Problem.gemm(9, 24, 40)
    assert not any(verdict.fault for verdict in verdicts(problem, kernels, Ordinary(problem)))
    assert all(verdict.fault for verdict in verdicts(problem, kernels, Ordinary(problem, 1.01)))


def test_timed_sets_share_a_routing_and_outgrow_l2_in_the_experts_that_it_uses(
    kernels, monkeypatch
):
    problem = product(RowGroups(16, top_k=2), (2, 64, 64))
    assert bytes_touched(problem) == problem.bytes_moved - 14 * 64 * 64 * 2
    monkeypatch.setattr(buffers, "ROTATION_BYTES", 3 * bytes_touched(problem))
    rotating = buffers.RotatingBuffers(problem, kernels)
    assert rotating.sets == 3
    for launch in range(3):
        ends = array_at(rotating.addresses(launch)[OFFSETS], problem.operands[OFFSETS])[0]
        assert ends[-1] == 2 and set(ends) <= {0, 1, 2} and 1 in ends


def test_only_the_gpus_memory_limits_the_size():
    large = product(Experts(128, 8), (32768, 1024, 4096), epilogue="silu")
    require_room(large, 80 << 30, "it")
    with pytest.raises(InputError, match="GiB of GPU memory"):
        require_room(large, 8 << 30, "it")
    with pytest.raises(InputError, match="no reference"):
        require_room(product(ExpertGradients(4, 2), (8, 8, 8)), 80 << 30, "it")
