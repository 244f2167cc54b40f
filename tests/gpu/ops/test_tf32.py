"""`precision="tf32"`."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from calls import DEVICE, FP32, compile_calls, integers  # noqa: E402
from quantised_calls import OnTile, product  # noqa: E402

import harness  # noqa: E402

SIDE = 136


def whole_numbers(m=65, n=200, k=328, batch=(), **options):
    a, b = (integers(*batch, rows, k, dtype=FP32, most=100) for rows in (m, n))
    return product(a, b.mT, precision="tf32", **options)


def full_mantissas(*batch):
    """None lies halfway between two tf32 values."""
    return (torch.randn(*batch, SIDE, SIDE, device=DEVICE).view(torch.int32) | 1).view(FP32)


def nearest(x):
    return (x.view(torch.int32) + 0x1000 & -0x2000).view(FP32)


def by_identity(x, side):
    eye = torch.eye(SIDE, device=DEVICE).expand(x.shape).contiguous()
    return product(*((x, eye.mT) if side == "a" else (eye, x)), precision="tf32"), x


ROUNDED = {
    "a": lambda: by_identity(full_mantissas(), "a"),
    "b": lambda: by_identity(full_mantissas().T, "b"),
    "a column-major a": lambda: by_identity(full_mantissas().T, "a"),
    "a row-major b": lambda: by_identity(full_mantissas(), "b"),
    "a batch": lambda: by_identity(full_mantissas(3), "a"),
}
CASES = {
    **{
        f"{family}, swapped={swapped}, {seed}": (
            lambda f=family, s=swapped, n=seed: OnTile(whole_numbers(), f, n, swapped=s)
        )
        for family in ("persistent", "skinny")
        for swapped in (0, 1)
        for seed in (1, 2)
    },
    "one row, an odd K": partial(whole_numbers, 1, k=327),
    "an epilogue": lambda: whole_numbers(bias=integers(200, dtype=FP32), activation="relu"),
    "cuBLASLt": partial(whole_numbers, backend="cublas"),
}


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    compile_calls(
        [*CASES.values(), *(lambda build=build: build()[0] for build in ROUNDED.values())]
    )


@pytest.mark.parametrize("name", CASES)
def test_matches(name, torch):
    CASES[name]().check()


@pytest.mark.parametrize("name", ROUNDED)
def test_inputs_round_to_nearest(name, torch):
    call, x = ROUNDED[name]()
    assert torch.equal(call(), nearest(x))


@pytest.mark.parametrize("options", [{}, {"precision": "fp32"}], ids=str)
def test_the_default_keeps_every_bit_whatever_ran_before(options, torch):
    call, x = ROUNDED["a"]()
    call(backend="auto")
    assert torch.equal(harness.matmul(*call.arrays, **options), x)
