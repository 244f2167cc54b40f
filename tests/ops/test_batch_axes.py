"""However `matmul` merges and folds its batch axes, each output gets the elements of NumPy's."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from harness.ops.arrays.argument import Argument
from harness.ops.matmul import parse
from harness.ops.overlap import overlaps_itself
from harness.ops.request import Options
from harness.spec import BIAS, SCALE_A, SCALE_B, A, B, C, D
from harness.spec.errors import InputError

MEMORY = np.random.default_rng(0).integers(1, 1000, 2**18)
MIDDLE = len(MEMORY) // 2


def view(memory, shape, strides):
    return as_strided(memory[MIDDLE:], shape, [memory.itemsize * stride for stride in strides])


def request_for(layouts, **options):
    arguments = {o: Argument(o.name.lower(), *x, "float32", 0, 0) for o, x in layouts.items()}
    return parse(arguments, Options(**options))


def dense(*shape):
    return shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def random_layout(rng, shape, may_repeat):
    """Mostly dense. Otherwise some axes are permuted, padded, reversed or expanded."""
    order, strides, step = list(range(len(shape)))[::-1], [0] * len(shape), 1
    if rng.random() < 0.6:
        return dense(*shape)
    if rng.random() < 0.5:
        rng.shuffle(order)
    for axis in order:
        strides[axis] = step * rng.choice((1, 1, 1, 1, -1, 0 if may_repeat else 1))
        step *= shape[axis] + (rng.random() < 0.2)
    return shape, tuple(strides)


def random_call(rng):
    m, n, k = (rng.randint(1, 3) for _ in range(3))

    def within(batch):
        kept = batch[rng.choice((0, 0, rng.randint(0, len(batch)))) :]
        return tuple(size if rng.random() < 0.8 else 1 for size in kept)

    batch = tuple(rng.randint(1, 3) for _ in range(rng.randint(1, 4)))
    shapes = {A: (*within(batch), m, k), B: (*within(batch) * (rng.random() < 0.6), k, n)}
    if batch := np.broadcast_shapes(shapes[A][:-2], shapes[B][:-2]):
        others = {C: (m, n), BIAS: (1, n), SCALE_A: rng.choice([(m, 1), (1, 1)]), SCALE_B: (1, n)}
        shapes |= {o: (*within(batch), *own) for o, own in others.items() if rng.random() < 0.2}
    shapes |= {D: (*batch, m, n)} if rng.random() < 0.5 else {}
    return {operand: random_layout(rng, shape, operand != D) for operand, shape in shapes.items()}


def computed(arrays):
    scaled = arrays.get(SCALE_A, 1) * (arrays[A] @ arrays[B]) * arrays.get(SCALE_B, 1)
    return scaled + arrays.get(C, 0) + arrays.get(BIAS, 0)


def test_the_problem_reads_and_writes_what_numpy_does():
    rng, seen = random.Random(0), Counter()
    for _ in range(1500):
        layouts = random_call(rng)
        request = request_for(layouts, beta=int(C in layouts))
        problem, want, got = request.problem, np.zeros_like(MEMORY), np.zeros_like(MEMORY)
        result = computed({o: view(MEMORY, *layout) for o, layout in layouts.items()})
        assert request.out_shape == result.shape
        view(want, *layouts.get(D, dense(*result.shape)))[...] = result
        own = {o: view(MEMORY, *zip(*x.axes, strict=True)) for o, x in problem.operands.items()}
        own |= {operand: own[operand].swapaxes(-1, -2) for operand in own.keys() & {B, SCALE_A}}
        view(got, *zip(*problem.d.axes, strict=True))[...] = computed(own)
        assert np.array_equal(got, want), layouts
        assert not overlaps_itself(problem.d), layouts
        seen["folded"] += problem.m > result.shape[-2]
        seen["merged"] += 0 < len(problem.d.batch) < sum(n > 1 for n in result.shape[:-2])
        seen["several axes"] += len(problem.d.batch) > 1
    assert min(seen.values()) > 50, seen


@pytest.mark.parametrize(
    ("a", "b", "rows", "axes"),
    [
        (dense(2, 3, 5, 7), dense(7, 4), 30, []),
        (dense(2, 3, 5, 7), dense(2, 3, 7, 4), 5, [6]),
        (dense(2, 3, 5, 7), dense(2, 1, 7, 4), 15, [2]),
        (((2, 3, 5, 7), (105, 7, 21, 1)), dense(2, 3, 7, 4), 5, [2, 3]),
        (dense(1, 1, 5, 7), dense(1, 7, 4), 5, []),
    ],
    ids=["a linear layer", "dense", "heads that share a key", "per-head views", "axes of one"],
)
def test_a_common_call_keeps_the_fewest_axes(a, b, rows, axes):
    problem = request_for({A: a, B: b}).problem
    assert (problem.m, [axis.size for axis in problem.d.batch]) == (rows, axes)


@pytest.mark.parametrize(
    ("operand", "shape", "message"),
    [
        (B, (3, 72, 24), "`b` has shape .* must broadcast"),
        (B, (5, 71, 24), r"`b\[0\]` has shape"),
        (B, (72,), "`b` has shape"),
        (D, (40, 24), "`d` has shape"),
        (D, (1, 40, 24), "`d` has shape"),
        (C, (2, 5, 40, 24), "`c` has shape .* must broadcast"),
        (BIAS, (5, 24), "`bias` has shape"),
        (BIAS, (3, 1, 24), "`bias` has shape .* must broadcast"),
        (SCALE_A, (5, 40), "`scale_a` has shape"),
    ],
)
def test_a_bad_shape_names_its_argument(operand, shape, message):
    layouts = {A: dense(5, 40, 72), B: dense(1, 72, 24), operand: dense(*shape)}
    with pytest.raises(InputError, match=message):
        request_for(layouts, beta=int(C in layouts))


def test_an_output_whose_batches_share_memory_is_noticed():
    for strides in [(0, 24, 1), (24, 24, 1)]:
        layouts = {A: dense(5, 40, 72), B: dense(5, 72, 24), D: ((5, 40, 24), strides)}
        assert overlaps_itself(request_for(layouts).problem.d)
