"""What `matmul` refuses before it needs a GPU, and how it tells that arrays share memory."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from harness.ops.arrays.argument import Argument
from harness.ops.matmul import matmul, parse
from harness.ops.overlap import overlaps, overlaps_itself
from harness.ops.request import Options
from harness.spec.dtypes import BF16, E4M3, E5M2, FP16, FP32
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS, SCALE_A, SCALE_B, SCALE_OUT, A, B, C, D

M, N, K = 3, 5, 7
OPERANDS = {"a": A, "b": B, "out": D, "c": C, "bias": BIAS, "scale_a": SCALE_A, "scale_b": SCALE_B}
OPERANDS["scale_out"] = SCALE_OUT
OPTIONS = {
    "activation": None,
    "alpha": 1.0,
    "beta": 0.0,
    "fast_accum": False,
    "out_dtype": None,
    "backend": "auto",
}


def array(*shape, dtype=FP16, gpu=0, alignment=0):
    """The layout and the alignment of a contiguous array."""
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return (shape, strides, getattr(dtype, "numpy_name", dtype), gpu), alignment


def problem_of(**changes):
    """A good call, but for `changes`."""
    call = {"a": array(M, K), "b": array(K, N), **OPTIONS, **changes}
    arguments = {OPERANDS[name]: Argument.of(name, *call[name]) for name in OPERANDS.keys() & call}
    options = Options(**{name: call[name] for name in OPTIONS})
    assert options.kind  # which a call asks first
    return parse(arguments, options).problem


def test_a_good_call_is_understood():
    problem = problem_of(
        out=array(M, N, dtype=FP32), c=array(M, N), beta=2, bias=array(N, dtype=FP32)
    )
    assert (problem.m, problem.n, problem.k, problem.beta) == (M, N, K, 2.0)
    assert (problem.d.dtype, problem.c.dtype, problem.bias.dtype) == (FP32, FP16, FP32)
    assert problem.a.is_row_major
    assert problem.b.is_column_major


def test_the_two_fp8_types_mix_and_give_bf16():
    problem = problem_of(a=array(M, K, dtype=E4M3), b=array(K, N, dtype=E5M2))
    assert (problem.a.dtype, problem.b.dtype, problem.d.dtype) == (E4M3, E5M2, BF16)


def test_any_inputs_can_give_fp8_with_one_scale():
    problem = problem_of(out_dtype="e5m2", scale_out=array(dtype=FP32), bias=array(N, dtype=BF16))
    assert (problem.d.dtype, problem.operands[SCALE_OUT].size) == (E5M2, 1)
    with pytest.raises(InputError, match="`scale_out` has shape"):
        problem_of(scale_out=array(N, dtype=FP32))


def test_c_is_not_read_when_beta_is_zero():
    assert problem_of(c=array(M, N)).c is None


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(("scale_a", shape) for shape in [(), (1,), (1, 1), (M,), (M, 1)]),
        *(("scale_b", shape) for shape in [(), (1,), (1, 1), (N,), (1, N)]),
    ],
)
def test_a_scale_becomes_one_line(name, shape):
    scale = getattr(problem_of(**{name: array(*shape, dtype=FP32)}), name)
    assert (scale.rows, scale.cols, scale.col_stride) == (1, math.prod(shape), 1)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *(("a", shape) for shape in [(), (K,)]),
        *(("b", shape) for shape in [(K,), (N, K), (K + 1, N)]),
        *(("out", shape) for shape in [(N, M), (M * N,), (1, M, N)]),
        *(("c", shape) for shape in [(N, M), (N,), (1, N)]),
        *(("bias", shape) for shape in [(), (1,), (M,), (N, 1), (M, N)]),
        *(("scale_a", shape) for shape in [(0,), (N,), (1, M), (M, K)]),
        *(("scale_b", shape) for shape in [(0,), (M,), (N, 1), (K, N)]),
    ],
)
def test_a_bad_shape_names_its_argument(name, shape):
    dtype = FP32 if name.startswith("scale") else FP16
    with pytest.raises(InputError, match=f"^`{name}` has shape"):
        problem_of(**{name: array(*shape, dtype=dtype)})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("a", {"a": array(M, K, dtype="float64")}),
        ("a", {"a": array(M, K, dtype="int8")}),
        ("b", {"b": array(K, N, dtype=BF16)}),
        ("b", {"b": array(K, N, dtype=E4M3)}),
        ("b", {"a": array(M, K, dtype=E4M3)}),
        ("out", {"out": array(M, N, dtype=BF16)}),
        ("out", {"out": array(M, N), "out_dtype": "float32"}),
        ("out_dtype", {"out_dtype": "bfloat16"}),
        ("out_dtype", {"out_dtype": np.float64}),
        ("c", {"c": array(M, N, dtype="int32"), "beta": 1}),
        ("bias", {"bias": array(N, dtype=BF16)}),
        ("scale_a", {"scale_a": array(1)}),
        ("scale_b", {"scale_b": array(N, dtype="float64")}),
        ("alpha", {"alpha": "2"}),
        ("alpha", {"alpha": 1j}),
        ("beta", {"beta": None}),
    ],
)
def test_a_bad_type_names_its_argument(name, changes):
    with pytest.raises(TypeError, match=f"^`{name}` is .*: it must be"):
        problem_of(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"beta": 0.5}, "`beta` is 0.5, but there is no `c`"),
        ({"backend": "triton"}, "unknown `backend` 'triton': use one of auto, custom, cublas"),
        ({"activation": "tanh"}, "activation.? 'tanh'"),
        ({"b": array(K, N, alignment=1)}, "`b` does not start on a whole element"),
    ],
)
def test_a_bad_value_names_its_argument(changes, message):
    with pytest.raises(InputError, match=message):
        problem_of(**changes)


def test_with_an_alpha_of_zero_no_factor_is_read():
    problem = problem_of(alpha=0, scale_a=array(1, dtype=FP32), c=array(M, N), beta=2)
    assert [operand for operand, matrix in problem.operands.items() if matrix.size] == [D, C]


def test_a_numpy_array_is_refused_as_a_host_array():
    with pytest.raises(TypeError, match=r"^`a` is not on an NVIDIA GPU"):
        matmul(np.ones((M, K), np.float16), np.ones((K, N), np.float16))


def random_view(rng):
    """A small view, with negative and zero strides, its address, and each byte that it touches."""
    dtype = rng.choice((E4M3, FP16, FP32))
    rows, cols = rng.randint(0, 5), rng.randint(0, 5)
    down, across = rng.randint(-8, 8), rng.randint(-8, 8)
    address = 2**40 + dtype.size * rng.randint(0, 24)
    touched = [
        address + (row * down + col * across) * dtype.size + byte
        for row, col, byte in np.ndindex(rows, cols, dtype.size)
    ]
    return Matrix.strided(rows, cols, dtype, down, across, address), address, touched


def test_overlaps_agrees_with_brute_force():
    rng, seen = random.Random(0), Counter()
    for _ in range(3000):
        (*first, first_bytes), (*second, second_bytes) = random_view(rng), random_view(rng)
        expected = not set(first_bytes).isdisjoint(second_bytes)
        assert overlaps(*first, *second) == expected, (first, second)
        seen[expected] += 1
    assert min(seen[True], seen[False]) > 200


def test_overlaps_itself_agrees_with_brute_force():
    rng, seen = random.Random(1), Counter()
    for _ in range(3000):
        matrix, _, touched = random_view(rng)
        expected = len(set(touched)) < len(touched)
        assert overlaps_itself(matrix) == expected, matrix
        seen[expected] += 1
    assert min(seen[True], seen[False]) > 200


def test_two_column_blocks_of_a_large_array_overlap_only_if_they_share_a_column():
    block, address = Matrix.strided(8192, 4096, FP16, 8192), 2**40
    assert not overlaps(block, address, block, address + 2 * 4096)
    assert overlaps(block, address, block, address + 2 * 4095)
