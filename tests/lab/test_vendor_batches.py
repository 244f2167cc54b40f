"""Which batches cuBLASLt is given, and how they are described to it."""

import ctypes
from itertools import count

import pytest

from harness.gpu import cublaslt
from harness.ops.vendor.offers import offers, why_not_vendor
from harness.spec import Problem, RowGroups, Unsupported
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.experts import Experts
from harness.spec.dtypes import BF16, FP32
from harness.spec.matrix import Axis, Matrix


def product(*aspects, shape=(32, 48, 64), dtype="bf16", epilogue="none"):
    return Problem.dense("gemm", shape, dtype, epilogue).with_aspects(*aspects)


FIVE = product(Batch((5,)))


@pytest.mark.parametrize(
    "problem",
    [
        product(epilogue="silu", shape=(3, 5, 7)),
        FIVE,
        FIVE.replace(b=FIVE.b.along(Axis(5, 0))),
        product(Batch((5,)), shape=(197, 197, 64)),
        product(Batch((5,)), epilogue="bias_gelu"),
        product(Batch((5,)), dtype="e4m3"),
        product(Batch((5,)), dtype="fp32"),
    ],
    ids=str,
)
def test_it_takes_ordinary_products_and_batches_along_one_axis(problem):
    assert why_not_vendor(problem) is None


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (product(RowGroups(4)), "no product in 4 groups"),
        (product(Experts(4, 2)), "no product through 2 of 4 experts"),
        (product(Batch((2, 3))), "along one axis"),
        (product(Batch((5,)), epilogue="silu"), "no silu epilogue"),
        (product(Batch((5,)), epilogue="bias", shape=(8, 9, 8)), "rounds before"),
        (FIVE.replace(bias=Matrix.dense(1, 48, FP32)), "output's type"),
        (FIVE.replace(a=FIVE.a.along(Axis(5, -2048))), "backwards"),
    ],
)
def test_it_says_why_not_before_it_needs_a_gpu(problem, reason):
    assert reason in why_not_vendor(problem)
    with pytest.raises(Unsupported, match=reason):
        offers(problem, device=None)


def test_every_layout_has_the_count_and_its_own_stride(monkeypatch):
    told, handles = {}, count(1)

    def tell(handle, attribute, address, size):
        value = int.from_bytes(ctypes.string_at(address, size), "little")
        told.setdefault(handle, {})[attribute.name] = value, size

    monkeypatch.setattr(cublaslt, "handle", lambda _: 0)
    for kind in ("matmul_desc", "matrix_layout"):
        monkeypatch.setattr(cublaslt.lt, f"{kind}_create", lambda *_: next(handles))
        monkeypatch.setattr(cublaslt.lt, f"{kind}_destroy", lambda _: None)
        monkeypatch.setattr(cublaslt.lt, f"{kind}_set_attribute", tell)
    problem = FIVE.replace(b=FIVE.b.along(), bias=Matrix.dense(1, 48, BF16).stacked(5))
    matmul = cublaslt.Matmul(problem, None)
    assert told[matmul.description]["BIAS_BATCH_STRIDE"] == (48, 8)
    assert [told[layout] for layout in matmul.layouts] == [
        {"BATCH_COUNT": (5, 4), "STRIDED_BATCH_OFFSET": (stride, 8)}
        for stride in (0, 32 * 64, 32 * 48, 32 * 48)
    ]
