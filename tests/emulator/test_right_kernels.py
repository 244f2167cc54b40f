"""No kernel that we ship is accused. EMULATOR_SEEDS=20 gives the long sweep."""

import os
import random
from dataclasses import replace
from itertools import compress

import numpy as np
import pytest
from fused_problems import CASES as FUSED
from random_problems import random_config, random_problem
from support import with_layouts
from test_formats import FORMS as QUANTISED_FORMS
from test_grouped import FORMS

from harness.emulator import SMALL_H100, emulate, seeded_inputs, small_problem
from harness.kernels.building import steps_of
from harness.kernels.families import FAMILIES
from harness.kernels.gemm.epilogue.arguments import sums_of
from harness.ops.custom.steps import custom_steps
from harness.spec import UP, B, D, Problem
from harness.spec.dtypes import E4M3, FP32
from harness.spec.epilogue import OPERATIONS
from harness.spec.matrix import Matrix
from harness.spec.problem import OPS
from harness.stage import KERNELS, Stage, every_stage, find_stage

SEEDS = range(int(os.environ.get("EMULATOR_SEEDS", "1")))
ABLATIONS = KERNELS.parent / "lab/ablation/kernels"
SHIPPED = [
    *(stage for op in OPS for stage in every_stage(op)),
    *(Stage(path.parent) for path in sorted(ABLATIONS.glob("*/kernel.cu"))),
    Stage(ABLATIONS / "specialised", {"SWIZZLE": 128, "SETMAXNREG": 1, "A_SHARERS": 2}),
]
SHAPE, ONE = (136, 88, 400), Matrix.dense(1, 1, FP32)
EPILOGUES = {
    "alpha, beta, bias, gelu_erf": Problem.dense("gemm", SHAPE, "bf16", "bias_gelu_erf").replace(
        alpha=0.5, c=Matrix.dense(*SHAPE[:2], FP32), beta=2.0
    ),
    "fp8 in and out": Problem.gemm(*SHAPE, "e4m3").replace(
        d=Matrix.dense(*SHAPE[:2], E4M3), scale_a=Matrix.dense(1, SHAPE[0], FP32), scale_out=ONE
    ),
    "gated": Problem.dense("gemm", SHAPE, "fp16", "gated_silu"),
}


def with_other_factors(problem):
    """A call may bring another alpha and beta than the plan was made for."""
    return problem.replace(alpha=-0.75, beta=0.25) if problem.c else problem


def assert_right(steps, problem, **options):
    for seed in SEEDS:
        inputs = seeded_inputs(problem, seed, integers=seed % 2 == 1)
        findings = emulate(steps, problem, inputs, seed, **options).findings
        assert not findings, f"{problem.key}, seed {seed}:\n{findings[0]}"


@pytest.mark.parametrize("stage", SHIPPED, ids=lambda stage: stage.name)
def test_every_stage_is_right_at_its_small_size(stage):
    like = stage.problems[0] if stage.problems else None
    problem = small_problem(lambda problem: stage.build(problem, SMALL_H100), stage.op, like)
    assert_right(stage.steps(problem, SMALL_H100), problem)


@pytest.mark.parametrize("number", ["01", "02", "03", "04", "07"])
def test_odd_sizes_at_a_padded_pitch(number):
    pitches = {"a": {"pitch": 24}, "b": {"pitch": 24}, "d": {"pitch": 83, "shift": 1}}
    problem = with_layouts(Problem.gemm(35, 79, 19, "bf16"), **pitches)
    assert_right(find_stage(number).steps(problem, SMALL_H100), problem)


def test_sums_in_fp16_need_the_wider_bound():
    problem = Problem.gemm(72, 72, 400)
    steps = find_stage("10").with_knobs({"FP16_SUMS": 1}).steps(problem, SMALL_H100)
    assert_right(steps, problem, fp16_sums=True)
    assert emulate(steps, problem).findings


@pytest.mark.parametrize(
    ("family", "knobs", "shape", "launches"),
    [
        ("persistent", {}, (264, 504, 336), 1),  # holds a tile back, and stores it by TMA
        ("persistent", {"SCHEDULE": 1, "BLOCK_N": 64, "CLUSTER_M": 1}, (72, 56, 1040), 2),
        ("skinny", {"SPLITS": 4, "BLOCK_M": 32}, (24, 40, 1040), 1),
        ("skinny", {}, (5, 40, 1300 // 8 * 8), 1),  # wgmma reads past A, into the next slot
    ],
)
def test_production_protocols(family, knobs, shape, launches):
    problem = Problem.dense("gemm", shape, "bf16", "bias")
    steps = Stage(KERNELS / family, knobs).steps(problem, SMALL_H100)
    assert len(steps) == launches
    assert_right(steps, problem)


def test_c_may_be_the_output_itself():
    problem = Problem.gemm(16, 40, 72)
    problem = problem.replace(c=problem.d, beta=0.5, in_place=True, bias=Matrix.dense(1, 40, FP32))
    assert_right(Stage(KERNELS / "skinny").steps(problem, SMALL_H100), problem)


def any_config(family, problem, seed):
    configs = family.configs(problem)
    sensible = np.isfinite(family.cost(problem, configs, SMALL_H100, problem.m))
    return random.Random(seed).choice(list(compress(configs.configs, sensible)))


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_with_every_operation(name, epilogue):
    family, problem = FAMILIES[name], EPILOGUES[epilogue]
    if reason := family.declines(problem, SMALL_H100):
        pytest.skip(reason)
    steps = family.plan(problem, any_config(family, problem, epilogue), SMALL_H100)
    assert_right(steps, with_other_factors(problem))


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_the_kernel_that_finishes_cublaslts_sums(epilogue):
    problem, steps = EPILOGUES[epilogue], []
    matrix, *spaces = sums_of(problem, FP32)
    product = Problem(problem.m, problem.n, problem.k, problem.a, problem.b, matrix)
    for weight, space in zip((B, UP)[: problem.weights], spaces, strict=False):
        multiply = Stage(KERNELS / "skinny").steps(product, SMALL_H100)
        steps += [step.redirected({B: weight, D: space}) for step in multiply]
    assert_right(steps + steps_of("epilogue", problem, SMALL_H100), with_other_factors(problem))


def test_the_epilogues_hold_every_operation_and_the_tests_every_kernel():
    problems = [
        *EPILOGUES.values(),
        *(problem for problem, _ in (FORMS | QUANTISED_FORMS | FUSED).values()),
    ]
    assert {type(x) for each in problems for x in each.operations} == set(OPERATIONS)
    folders = {path.relative_to(KERNELS).parts[0] for path in KERNELS.rglob("kernel.cu")}
    # These run on the skinny and the persistent kernels, alone or in `shared_input`.
    guests = {"packed", "shared skinny", "shared persistent"}
    others = {"shared_input", "epilogue", "quantize", "expand", *OPS[1:]}
    assert folders == set(FAMILIES) - guests | others


@pytest.mark.parametrize("draw", range(8 + 3 * len(SEEDS[1:])))
def test_production_families_on_any_type_layout_and_epilogue(draw):
    """With the copies that bring an input into a layout that TMA takes."""
    problem = random_problem(draw, most=300)
    config = random_config(draw, problem)
    device = replace(SMALL_H100, sms=8, resident_clusters=(8, 4, 2, 2, 1, 1, 1, 1))
    device = random.Random(draw).choice([device, SMALL_H100])
    inputs = seeded_inputs(problem, draw, integers=draw % 2 == 1)
    steps = custom_steps(problem, config, device)
    findings = emulate(steps, problem, inputs, draw, device).findings
    assert not findings, f"{problem.key} on {config}:\n{findings[0]}"


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 8, 0), (1, 1, 1)])
def test_empty_and_tiny_problems(shape):
    problem = Problem.gemm(*shape)
    assert_right(find_stage("01").steps(problem, SMALL_H100), problem)
