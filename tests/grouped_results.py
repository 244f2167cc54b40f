"""Right and wrong results of batches, groups and expert layers, to try the checker on."""

import numpy as np

from harness.spec import BIAS, A, B, C, D
from harness.spec.aspects.experts import Experts
from harness.spec.operands import Operand

MISTAKES = ("drops 16 of K", "another's weights", "another's bias")
MISTAKES_OF_A_LAYER = ("skips a slot", "swaps two slots' weights", "swaps gate and up")


def result_of(problem, arrays, mistake=None, between=None):
    """D in fp32. A mistake touches only one product, or one token. A layer's gated activations go
    through `between`."""
    given = {
        o: x if x.dtype.kind == "i" else x.astype(np.float32) for o, x in arrays.items() if o != D
    }
    if isinstance(problem.grouping, Experts):
        return _layer(problem, given, mistake, arrays[D], between)
    return _groups(problem, given, mistake, arrays[D])


def _activated(problem, x):
    return x / 2 * (1 + np.tanh(x / 2)) if problem.activation == "silu" else x


def _groups(problem, given, mistake, d):
    result, groups = (
        np.zeros(d.shape, np.float32),
        problem.grouping.groups(problem.m, problem.k, given),
    )
    victim = max(groups, key=lambda group: len(group.rows) * len(group.depth))
    other = next(group for group in groups if group != victim)

    def of(operand, group):
        return given[operand][group.index] if given[operand].ndim > 2 else given[operand]

    for group in groups:
        wrong, rows = mistake if group == victim else None, list(group.rows)
        depth = list(group.depth)[16 * (wrong == "drops 16 of K") :]
        weights = of(B, other if wrong == "another's weights" else group)
        sums = problem.alpha * of(A, group)[rows][:, depth] @ weights[:, depth].T
        sums += problem.beta * of(C, group)[rows] if problem.c else 0
        sums += of(BIAS, other if wrong == "another's bias" else group) if problem.bias else 0
        result[group.index if d.ndim > 2 else ()][rows] = _activated(problem, sums)
    return result


def _layer(problem, given, mistake, d, between):
    layer, result = problem.grouping, np.zeros(d.shape, np.float32)
    ids, weights = given[Operand.EXPERT_IDS], given[Operand.EXPERT_WEIGHTS].copy()
    victim = (ids < layer.count).all(axis=1).argmax()
    if mistake == "swaps two slots' weights":
        weights[victim] = np.roll(weights[victim], 1)
    for (token, slot), expert in np.ndenumerate(ids):
        wrong = mistake if (token, slot) == (victim, 0) else None
        if expert == layer.count or wrong == "skips a slot":
            continue
        halves = given[B][expert] @ given[A][token]
        halves += given[BIAS][expert - (wrong == "another's bias"), 0] if problem.bias else 0
        gate, up = (halves[::2], halves[1::2]) if layer.alternates else np.split(halves, 2)
        gate, up = (up, gate) if wrong == "swaps gate and up" else (gate, up)
        if limit := problem.limit:
            gate = np.minimum(gate, limit)
            gated = gate / (1 + np.exp(-1.702 * gate)) * (up.clip(-limit, limit) + 1)
        else:
            gated = _activated(problem, gate) * up
        gated = between(gated) if between else gated.astype(d.dtype).astype(np.float32)
        gated[: 16 * (wrong == "drops 16 of K")] = 0
        output = given[Operand.DOWN][expert - (wrong == "another's weights")] @ gated
        output += given[Operand.DOWN_BIAS][expert, 0] if layer.down_bias else 0
        result[token] += weights[token, slot] * output.astype(d.dtype).astype(np.float32)
    return result
