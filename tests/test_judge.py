"""The checker's judgement, compiled for the host and shown right and wrong products."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
from host import host_library, pointer

from harness.lab.check.bound import Bound, Inputs, bound_for
from harness.lab.check.kernels import SOURCE as LAB_SOURCE
from harness.spec.problem import Problem

M, N = 48, 64
TYPES = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}
NORMAL, TINY, INTEGERS = Inputs(1), Inputs(2, scale=0.001), Inputs(3, integers=True)
SOURCE = """
#include <math.h>
#include "judge.cuh"
extern "C" int bound_bytes() { return sizeof(Bound); }
extern "C" void judge_all(const double* got, const double* sum, const Bound* bound, bool* bad,
                          int count) {
  for (int i = 0; i < count; ++i) bad[i] = judge(got[i], {sum[i]}, *bound).bad;
}
"""


class Product:
    def __init__(self, library, dtype, k, inputs):
        self.library, self.type, self.k = library, TYPES[dtype], k
        self.bound = bound_for(Problem.gemm(M, N, k, dtype), inputs)
        random, shape = np.random.default_rng(inputs.seed), (M + N, k)
        values = random.integers(-4, 5, shape) if inputs.integers else random.normal(size=shape)
        self.a, self.b = np.split((values * inputs.scale).astype(self.type).astype(float), [M])
        self.sum = (self.a @ self.b.T).astype(np.float32).astype(float)

    def computed(self, accumulator=np.float32, dropped=None):
        """As a tensor core does it: one rounding for each 16 of K."""
        total = np.zeros((M, N), accumulator)
        for start in range(0, self.k, 16):
            if start != dropped:
                step = self.a[:, start : start + 16] @ self.b[:, start : start + 16].T
                total = (total.astype(float) + step).astype(accumulator)
        return total.astype(self.type)

    def bad(self, got):
        got, bad = got.astype(float), np.empty((M, N), bool)
        bound = ctypes.byref(self.bound)
        self.library.judge_all(pointer(got), pointer(self.sum), bound, pointer(bad), bad.size)
        return bad


@pytest.fixture(scope="module")
def library():
    return host_library(SOURCE, LAB_SOURCE.parent)


@pytest.fixture(params=[(dtype, k) for dtype in TYPES for k in (40, 8192)], ids=str)
def product_of(library, request):
    return lambda inputs: Product(library, *request.param, inputs)


def test_the_bound_has_the_size_of_its_mirror(library):
    assert library.bound_bytes() == ctypes.sizeof(Bound)


@pytest.mark.parametrize("inputs", [NORMAL, TINY, INTEGERS], ids=["normal", "tiny", "integers"])
def test_a_right_product_passes(product_of, inputs):
    product = product_of(inputs)
    assert not product.bad(product.computed()).any()


@pytest.mark.parametrize("inputs", [NORMAL, INTEGERS], ids=["normal", "integers"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_value_that_is_not_finite_fails(product_of, inputs, value):
    product = product_of(inputs)
    got = product.computed()
    got[5, 7] = value
    assert np.argwhere(product.bad(got)).tolist() == [[5, 7]]


def test_zeros_fail_on_tiny_inputs(product_of):
    assert product_of(TINY).bad(np.zeros((M, N))).mean() > 0.95


def test_a_shifted_tile_fails_and_nothing_round_it(product_of):
    product = product_of(NORMAL)
    got = product.computed()
    got[16:32, 16:32] = got[16:32, 17:33].copy()
    bad = product.bad(got)
    assert bad.sum() == bad[16:32, 16:32].sum() > 0.95 * 256


@pytest.mark.parametrize("inputs", [NORMAL, INTEGERS], ids=["normal", "integers"])
def test_a_dropped_k_step_fails(product_of, inputs):
    product = product_of(inputs)
    assert product.bad(product.computed(dropped=16)).mean() > 0.8


def test_a_16_bit_accumulator_fails(product_of):
    product = product_of(NORMAL)
    assert product.bad(product.computed(accumulator=product.type)).mean() > 0.1


@pytest.mark.parametrize("direction", [-1, 1])
def test_one_wrong_rounding_fails_on_integers(product_of, direction):
    product = product_of(INTEGERS)
    got = product.computed()
    worst = np.unravel_index(np.abs(got.astype(float) - product.sum).argmax(), got.shape)
    got.view(np.int16)[worst] += direction
    assert np.argwhere(product.bad(got)).tolist() == [list(worst)]


@pytest.mark.parametrize(("dtype", "even"), [("fp16", 2048), ("bf16", 256)])
def test_a_tie_must_round_to_even_on_integers(library, dtype, even):
    product = Product(library, dtype, 1024, INTEGERS)
    product.sum[:] = even + 1
    assert not product.bad(np.full((M, N), even)).any()
    assert product.bad(np.full((M, N), even + 2)).all()
