"""`harness.quantize`, against PyTorch's division."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

import quantised  # noqa: E402
from calls import BF16, DEVICE, FP16, FP32, captured, compile_together, surrounded  # noqa: E402

import harness  # noqa: E402

BLOCKS = (1, 128), (128, 128)


def normal(*shape, dtype=BF16):
    """Its rows differ in size, so that some of a square block's values are subnormal."""
    sizes = 2.0 ** torch.randint(-12, 4, (*shape[:-1], 1), device=DEVICE)
    return (torch.randn(shape, device=DEVICE) * sizes).to(dtype)


def with_odd_blocks():
    x = normal(256, 384)
    x[:128, :128], x[130, 200], x[128:, 256:] = 0, torch.nan, torch.finfo(BF16).max
    x[:128, 256:] *= 2.0**-110
    return x


INPUTS = {
    **{str(dtype): partial(normal, 256, 384, dtype=dtype) for dtype in (BF16, FP16, FP32)},
    "one row": partial(normal, 1, 128),
    "no rows": partial(normal, 0, 128),
    "partial blocks, among NaNs": lambda: surrounded(normal(130, 200))[0],
    "an odd width": partial(normal, 67, 131),
    "transposed": lambda: normal(200, 130).T,
    "unaligned": lambda: normal(130, 264)[:, 1:257],
    "a stack": partial(normal, 3, 130, 200),
    "zeros, a NaN, huge and tiny values": with_odd_blocks,
}


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    compile_together([partial(harness.quantize, x(), b) for x in INPUTS.values() for b in BLOCKS])


def assert_same(got, want):
    for own, theirs in zip(got, want, strict=True):
        assert own.dtype == theirs.dtype
        torch.testing.assert_close(own.float(), theirs.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("block", BLOCKS, ids=str)
@pytest.mark.parametrize("name", INPUTS)
def test_matches(name, block, torch):
    x = INPUTS[name]()
    assert_same(harness.quantize(x, block), quantised.quantize(x, block))


@pytest.mark.parametrize("block", BLOCKS, ids=str)
def test_a_block_of_zeros_is_finite(block, torch):
    values, scales = harness.quantize(torch.zeros(130, 200, dtype=BF16, device=DEVICE), block)
    assert not values.float().any()
    assert (scales.isfinite() & (scales > 0)).all()


def test_a_graph_follows_a_new_input(torch):
    replay = captured(partial(harness.quantize, x := normal(256, 384)))
    x.normal_()
    assert_same(replay(), quantised.quantize(x))
