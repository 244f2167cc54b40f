"""Block-scaled fp8 in `matmul`, `grouped_matmul` and `moe`."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from calls import (  # noqa: E402
    BF16,
    DEVICE,
    E4M3,
    FP16,
    FP32,
    captured,
    compile_calls,
    ends,
    integers,
    powers_of_two,
    surrounded,
)
from layer_calls import routing  # noqa: E402
from quantised_calls import (  # noqa: E402
    OnTile,
    Quantised,
    block_scaled,
    blocks,
    fp8_weight,
    lossless,
    product,
)

import harness  # noqa: E402
from harness.kernels.gemm.scheduler.partition import SPLIT_K  # noqa: E402

M, N, K = 65, 200, 320
plain = partial(block_scaled, M, N, K)


def ones(m, n, k, scale_a, scale_b):
    a, b = (torch.ones(rows, k, device=DEVICE).to(E4M3) for rows in (m, n))
    return product(a, b.T, scale_a=scale_a, scale_b=scale_b, out_dtype=FP32)


def fours(k, splits):
    """Block j has the scale 4^j, half of it from each side."""
    twos = 2.0 ** torch.arange(blocks(k), device=DEVICE)
    call = ones(M, N, k, twos.repeat(M, 1), twos[:, None].repeat(1, blocks(N)))
    return OnTile(call, "skinny", splits=splits, block_m=64, block_n=64) if splits else call


def own_powers(by_row=False):
    """Each of `b`'s twelve is its own. A sum spans 20 bits at most, so fp32 holds it."""
    of_b = torch.randint(12, (4, 384)) if by_row else torch.randperm(12).view(4, 3)
    return ones(384, 384, 512, *((2.0**x).to(DEVICE) for x in (torch.randint(8, (384, 4)), of_b)))


def with_scales(change):
    call = plain()
    call.options |= {name: change(call.options[name]) for name in ("scale_a", "scale_b")}
    return call


def every_third(x):
    return x.new_full((*x.shape, 3), torch.nan)[..., 1].copy_(x)


def column_major():
    call = plain()
    call.arrays = [x.view(torch.uint8) for x in call.arrays]
    call.arrays = call.arrays[0].T.contiguous().T.view(E4M3), call.arrays[1].contiguous().view(E4M3)
    return call


def grouped(**options):
    return block_scaled(300, N, K, offsets=ends(3, 3, 140, 141, 290), **options)


def layer(tokens=67, inner=256, by_row=False, dtype=BF16, has_biases=False, **options):
    (gate_up, first), (down, second) = (
        fp8_weight(4, *shape, by_row=by_row) for shape in ((2 * inner, K), (K, inner))
    )
    options |= {"gate_up_scale": first / 8, "down_scale": second / 8}
    if has_biases:
        options["gate_up_bias"] = integers(4, 2 * inner, dtype=dtype)
        options["down_bias"] = integers(4, K, dtype=dtype)
    x, slots = lossless(tokens, K, dtype=dtype), (routing(tokens, 4, 2), powers_of_two(tokens, 2))
    return Quantised("moe", x, gate_up, down, *slots, **{"activation": "relu"} | options)


FOURS = {
    (k, splits): partial(fours, k, splits) for k in (144, 192, 320) for splits in (0, 2)
}  # fmt: skip
TILES = {
    f"{family}, swapped={swapped}, by_row={by_row}, {seed}": (
        lambda f=family, s=swapped, r=by_row, n=seed: OnTile(own_powers(r), f, n, swapped=s)
    )
    for family in ("persistent", "skinny")
    for swapped in (0, 1)
    for by_row, seed in ((False, 1), (False, 2), (False, 3), (True, 4))
}
CASES = {
    **TILES,
    **{f"M = {m}": partial(block_scaled, m, N, K) for m in (1, 2, 7, M, 1100)},
    "auto": partial(plain, backend="auto"),
    "persistent split-K": lambda: OnTile(block_scaled(M, N, 4112), "persistent", schedule=SPLIT_K),
    "more tiles than SMs": lambda: OnTile(
        block_scaled(2200, 2100, K), "persistent", block_m=128, block_n=128
    ),
    "1x128 scales on b": partial(plain, by_row=True),
    "row-major scales": partial(with_scales, torch.Tensor.contiguous),
    "column-major scales": partial(with_scales, lambda x: x.T.contiguous().T),
    "unaligned scales among NaNs": partial(with_scales, every_third),
    "expanded scales": partial(with_scales, lambda x: x[:1, :1].expand(x.shape)),
    "scales of 0": partial(with_scales, lambda x: x * (x > 1)),
    "K is not contiguous": column_major,
    "an odd K and N": partial(block_scaled, M, N - 1, K - 1),
    "bf16 a": partial(plain, dtype=BF16),
    "fp16 a, of one row": partial(block_scaled, 1, N, K, dtype=FP16),
    "an epilogue": lambda: plain(
        bias=integers(N), activation="silu", c=integers(M, N), alpha=0.5, beta=2
    ),
    "batched": partial(plain, batch=(3,)),
    "batched, bf16 a, an epilogue": lambda: plain(
        batch=(3,), dtype=BF16, bias=integers(N), activation="relu"
    ),
    **{
        f"grouped, {rows} rows a tile": lambda rows=rows: OnTile(grouped(), "grouped", block_m=rows)
        for rows in (16, 64, 128)
    },
    "grouped, 1x128 on b, bf16 a, an epilogue": lambda: grouped(
        by_row=True, dtype=BF16, bias=integers(5, N), activation="relu"
    ),
    "moe": layer,
    "moe, one token": partial(layer, 1),
    "moe, up starts inside a block": partial(layer, inner=144),
    "moe, 1x128, interleaved, fp16, biases, silu": partial(
        layer, by_row=True, interleaved=True, dtype=FP16, has_biases=True, activation="silu"
    ),
}


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    compile_calls([*CASES.values(), *FOURS.values()])


@pytest.mark.parametrize("name", CASES)
def test_matches(name, torch):
    CASES[name]().check()


@pytest.mark.parametrize(("k", "splits"), FOURS)
def test_a_partial_last_block_has_its_own_scale(k, splits, torch):
    assert fours(k, splits)().unique().tolist() == [{144: 192, 192: 384, 320: 1664}[k]]


def test_a_16_bit_a_is_quantised_as_quantize_does_it(torch):
    call = plain(dtype=BF16)
    a, b = call.arrays
    a.normal_()[3] = 0
    values, scales = harness.quantize(a)
    got = call()
    assert torch.equal(got, harness.matmul(values, b, scale_a=scales, **call.options))
    assert not got[3].any()


def test_touches_nothing_round_its_output(torch):
    out, whole = surrounded(integers(M, N))
    plain().check(out=out)
    assert whole.isnan().sum() == whole.numel() - out.numel()


def test_a_graph_follows_new_values_and_scales(torch):
    replay = captured(call := plain(dtype=BF16))
    call.arrays[0].copy_(lossless(M, K))
    call.options["scale_b"] *= 4
    call.wanted().check(replay())
