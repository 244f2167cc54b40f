"""4-bit weights in `matmul`, `grouped_matmul` and `moe`."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from calls import (  # noqa: E402
    BF16,
    DEVICE,
    FP16,
    FP32,
    captured,
    compile_calls,
    ends,
    integers,
    peak_bytes,
    powers_of_two,
    surrounded,
)
from layer_calls import routing  # noqa: E402
from quantised_calls import OnTile, Quantised, nibbles, packed, product  # noqa: E402

import harness  # noqa: E402

M, N, K = 65, 200, 200
MXFP4 = {"format": "mxfp4"}
SAMPLE = Path(__file__).parents[2] / "data" / "checkpoints" / "gptq.g_idx.npz"


def plain(m=M, n=N, k=K, batch=(), dtype=BF16, weight=(), **options):
    b = packed(*batch, n, k, **dict(weight)).mT
    return product(integers(*batch, m, k, dtype=dtype), b, **options)


def grouped(weight=(), **options):
    b = packed(5, N, K, **dict(weight)).mT
    return product(integers(300, K), b, ends(3, 3, 140, 141, 290), **options)


def gradient(experts=(), **weight):
    offsets = ends(3, 3, 60) if experts else None
    return product(integers(M, 72), packed(*experts, 72, K, **weight), offsets)


def identity(dtype):
    """The call, and its weight by the definition."""
    codes = ((torch.arange(72)[:, None] + torch.arange(96)) % 16).byte().to(DEVICE)
    zeros = codes.new_tensor([0, 15, 7]).repeat(72, 1)
    scales = torch.linspace(-3, 2, 72 * 3, device=DEVICE).view(72, 3).to(dtype)
    steps = codes.view(72, 3, 32).to(dtype) - zeros[..., None]
    a = torch.eye(96, dtype=dtype, device=DEVICE)
    return product(a, harness.pack(codes, scales, zeros).T), (steps * scales[..., None]).flatten(1)


def from_checkpoint():
    tensors = {name: torch.tensor(x, device=DEVICE) for name, x in np.load(SAMPLE).items()}
    weight = harness.load_packed(tensors, format="gptq")
    return product(torch.eye(192, dtype=FP16, device=DEVICE), weight.T), tensors["dense"]


def layer(tokens=67, inner=192, weight=(), has_biases=False, **options):
    gate_up, down = (packed(4, *shape, **dict(weight)) for shape in ((2 * inner, K), (K, inner)))
    if has_biases:
        options |= {"gate_up_bias": integers(4, 2 * inner), "down_bias": integers(4, K)}
    slots = routing(tokens, 4, 2), powers_of_two(tokens, 2)
    return Quantised("moe", integers(tokens, K, most=2), gate_up, down, *slots, **options)


gpt_oss = partial(
    layer, inner=160, weight=MXFP4, has_biases=True, activation="gpt_oss", interleaved=True
)
EXACT = {"bf16": partial(identity, BF16), "fp16": partial(identity, FP16), "GPTQ": from_checkpoint}
KNOBS = [
    *({"splits": n, "half_ring": half} for n, half in ((1, 0), (2, 1), (4, 0), (8, 1))),
    *({"splits": 1, "block_m": rows} for rows in (64, 256)),
    {"splits": 2, "block_n": 128},
    *({"splits": 0, "block_m": rows, "cluster_n": n} for rows in (128, 256) for n in (1, 2)),
]
CASES = {
    **{
        str(knobs): lambda seed=seed, knobs=knobs: OnTile(
            plain(200, 328, 1096, weight=MXFP4 if seed % 3 == 0 else ()), "packed", seed, **knobs
        )
        for seed, knobs in enumerate(KNOBS)
    },
    **{f"M = {m}": partial(plain, m) for m in (0, 1, 2, M)},
    "N = 2880, auto": partial(plain, 8, 2880, backend="auto"),
    "more tiles than SMs": lambda: OnTile(plain(2200, 2880), "packed", splits=0),
    "an odd K and N": partial(plain, M, N - 1, K - 1),
    "groups of 128, no zeros": partial(plain, weight={"group": 128, "zeros": False}),
    "fp16, fp32 scales": partial(plain, dtype=FP16, weight={"group": 32, "scales": FP32}),
    "fp16 scales on bf16": partial(plain, weight={"scales": FP16}),
    "g_idx": partial(plain, weight={"g_idx": True}),
    "MXFP4": partial(plain, weight=MXFP4),
    "MXFP4, fp16": partial(plain, dtype=FP16, weight=MXFP4),
    "an epilogue": lambda: plain(
        bias=integers(N), activation="silu", c=integers(M, N), alpha=0.5, beta=2
    ),
    "fp32 output": partial(plain, out_dtype=FP32),
    "batched": partial(plain, batch=(3,)),
    "batched, MXFP4, fp16, an epilogue": lambda: plain(
        batch=(3,), dtype=FP16, weight=MXFP4, bias=integers(N, dtype=FP16), activation="relu"
    ),
    **{
        f"grouped, {rows} rows a tile": lambda rows=rows: OnTile(grouped(), "grouped", block_n=rows)
        for rows in (8, 32, 128)
    },
    "grouped, MXFP4, an epilogue": lambda: grouped(MXFP4, bias=integers(5, N), activation="relu"),
    "the input's gradient": gradient,
    "the input's gradient, g_idx": partial(gradient, g_idx=True),
    "the input's gradient, grouped MXFP4": partial(gradient, (3,), **MXFP4),
    "moe": layer,
    "moe, up starts inside a block": partial(layer, inner=136),
    "gpt-oss": gpt_oss,
    "gpt-oss, one token": partial(gpt_oss, 1),
}
LARGE = {
    "matmul": partial(plain, 8, 4096, 4096),
    "moe": lambda: layer(4, 4096),
}


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    exact = [lambda build=build: build()[0] for build in EXACT.values()]
    compile_calls([*CASES.values(), *LARGE.values(), *exact])


@pytest.mark.parametrize("name", CASES)
def test_matches(name, torch):
    CASES[name]().check()


@pytest.mark.parametrize("name", EXACT)
def test_the_identity_gives_exactly_the_dequantised_weight(name, torch):
    call, weight = EXACT[name]()
    assert torch.equal(call().T, weight)


def test_the_first_row_is_the_same_for_any_m(torch):
    x, weight = plain().arrays
    first, *others = (harness.matmul(x[:m], weight)[0] for m in (1, 2, 65))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("name", LARGE)
def test_a_few_rows_never_expand_the_weight(name, torch):
    call = LARGE[name]()
    assert peak_bytes(call) < call.arrays[1].nbytes / 4


def test_touches_nothing_round_its_arrays(torch):
    call = plain()
    call.arrays = surrounded(call.arrays[0])[0], call.arrays[1]
    out, whole = surrounded(integers(M, N))
    call.check(out=out)
    assert whole.isnan().sum() == whole.numel() - out.numel()


def test_weights_whose_bytes_have_one_shape_are_told_apart(torch):
    for name in ("M = 65", "fp16 scales on bf16", "M = 65", "fp16 scales on bf16"):
        CASES[name]().check()


def test_a_graph_follows_a_new_input(torch):
    replay = captured(call := CASES["g_idx"]())
    call.arrays[0].copy_(integers(M, K))
    call.wanted().check(replay())


def test_packing_on_the_gpu_gives_the_hosts_bytes_and_holds_no_second_stack(torch):
    arrays = nibbles(32, 500, 1000), powers_of_two(32, 500, 8), nibbles(32, 500, 8)
    weight = harness.pack(*arrays)
    on_host = harness.pack(*(x.cpu().numpy() for x in arrays))
    assert torch.equal(on_host.to(weight.device).data, weight.data)
    assert peak_bytes(lambda: harness.pack(*arrays)) < weight.nbytes + arrays[0].nbytes / 4


def test_cupy_loads_moves_and_multiplies(torch):
    cupy = pytest.importorskip("cupy")
    arrays = dict(np.load(SAMPLE))
    weight = harness.load_packed({n: cupy.asarray(x) for n, x in arrays.items()}, format="gptq")
    moved = harness.load_packed(arrays, format="gptq").to(cupy.cuda.Device())
    for own in (weight, moved, weight.to("cuda").to(cupy.cuda.Device())):
        got = harness.matmul(cupy.eye(192, dtype="float16"), own.T)
        assert np.array_equal(got.get().T, arrays["dense"])
    assert np.array_equal(weight.dequantize().get(), arrays["dense"])
    assert np.array_equal(weight.to("cpu").dequantize(), arrays["dense"])
