"""An expert layer, forward and backward, and the reference that judges it."""

from dataclasses import replace

import numpy as np
import pytest

from harness.emulator import SMALL_H100, emulate, references, seeded_inputs
from harness.ops.custom.steps import custom_steps
from harness.ops.select.ranking import best_config
from harness.spec import BIAS, A, B, D, Problem
from harness.spec.aspects.experts import ExpertGradients, Experts
from harness.spec.dtypes import FP32, INT64
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

IDS, WEIGHTS, SUMS = Operand.EXPERT_IDS, Operand.EXPERT_WEIGHTS, Operand.PREACTIVATION
GRADIENTS = {
    Operand.GRAD_B: B,
    Operand.GRAD_BIAS: BIAS,
    Operand.GRAD_DOWN: Operand.DOWN,
    Operand.GRAD_DOWN_BIAS: Operand.DOWN_BIAS,
    Operand.GRAD_EXPERT_WEIGHTS: WEIGHTS,
}


def layer(shape, dtype="bf16", epilogue="silu", experts=4, top_k=2):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(Experts(experts, top_k))


def gpt_oss(shape, dtype="bf16"):
    problem = layer(shape, dtype, "bias")
    return problem.replace(limit=7.0, grouping=replace(problem.grouping, alternates=True))


def as_torch_routes(problem):
    slots = problem.m, problem.grouping.top_k
    types = {IDS: INT64, WEIGHTS: problem.dtype}
    return problem.with_operands({o: Matrix.dense(*slots, dtype) for o, dtype in types.items()})


def saving(problem):
    rows = problem.m * problem.grouping.top_k
    return problem.replace(preactivation=Matrix.dense(rows, 2 * problem.n, problem.dtype))


def backward(problem):
    wanted = {o.name.lower(): problem.operands.get(of) for o, of in GRADIENTS.items()}
    gradients = ExpertGradients(**vars(problem.grouping), grad_out=problem.d, **wanted)
    return saving(problem).replace(grouping=gradients)


def run(problem, given=None):
    steps = custom_steps(problem, best_config(problem, SMALL_H100), SMALL_H100)
    result = emulate(steps, problem, {**seeded_inputs(problem), **(given or {})})
    assert not result.findings, f"{problem.key}:\n{result.findings[0]}"
    return result.outputs


SHAPE = 21, 24, 72
LAYERS = {
    "one token": as_torch_routes(layer((1, 40, 72))),
    "saved": saving(layer(SHAPE, "fp16")),
    "gpt-oss": saving(gpt_oss(SHAPE)),
    "fp32, odd sizes": saving(layer((5, 7, 11), "fp32", "bias_gelu")),
    "backward": backward(as_torch_routes(layer(SHAPE))),
    "gpt-oss backward": backward(gpt_oss(SHAPE)),
    "fp32 backward, odd sizes": backward(layer((5, 7, 11), "fp32", "bias_gelu_erf")),
}


@pytest.mark.parametrize("name", LAYERS)
def test_every_output_is_right(name):
    assert all(output.any() for output in run(LAYERS[name]).values())


def test_one_expert_may_take_every_token_and_a_bad_id_is_skipped():
    ids = np.array([[2, 2**32 + 1]] * 18 + [[-1, 4]] * 3)
    weights = np.where(ids == 2, 1, np.nan)
    got = run(as_torch_routes(layer(SHAPE)), {IDS: ids, WEIGHTS: weights})[D]
    assert got[:18].any(axis=1).all() and not got[18:].any()


def test_the_reference_is_the_layer_and_its_bound_is_tight():
    problem = layer(SHAPE)
    inputs = seeded_inputs(problem)
    x, gate_up, down, weights = (inputs[o].astype(float) for o in (A, B, Operand.DOWN, WEIGHTS))
    want = np.zeros_like(x)
    for (token, slot), expert in np.ndenumerate(inputs[IDS]):
        if expert < 4:
            gate, up = np.split(gate_up[expert] @ x[token], 2)
            want[token] += weights[token, slot] * down[expert] @ (gate / (1 + np.exp(-gate)) * up)
    right = references(problem, inputs)[D]
    assert np.allclose(right.want, want)
    assert right.wrong(1.05 * want)[want != 0].mean() > 0.7


@pytest.mark.parametrize("make", [gpt_oss, lambda *size: layer(*size, "bias_gelu")])
def test_the_references_gradients_are_the_slopes_of_its_output(make):
    problem, random = saving(make((6, 5, 9), FP32.name)), np.random.default_rng(1)
    inputs = seeded_inputs(backward(problem))
    grad_out = inputs.pop(Operand.GRAD_OUT)
    inputs[SUMS] = references(problem, inputs)[SUMS].want
    gradients = references(backward(problem), inputs | {Operand.GRAD_OUT: grad_out})
    for gradient, operand in (GRADIENTS | {D: A}).items():
        step = 1e-6 * random.standard_normal(inputs[operand].shape)
        above, below = (
            references(problem, inputs | {operand: inputs[operand] + way})[D].want
            for way in (step, -step)
        )
        slope = ((above - below) * grad_out).sum() / 2
        assert slope == pytest.approx((gradients[gradient].want * step).sum(), rel=1e-4), gradient
