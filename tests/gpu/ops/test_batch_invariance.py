"""With `batch_invariant=True`, a row's bits depend only on that row and the weights.

The values are normal, so every order of summing has its own bits. Rounding to 16 bits hides nearly
all of them, so a case either has an fp32 output or compares many rows.
"""

from functools import cache, partial

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from calls import BF16, DEVICE, E4M3, FP32, Call, compile_together  # noqa: E402
from quantised_calls import OnTile, blocks, packed  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from harness.ops import linear  # noqa: E402
from harness.torch import accelerate, eager  # noqa: E402

M, N, K = 4096, 512, 2048  # few columns and a deep K, which the default mode cuts
EXPERTS, TOP_K, INNER, FEW = 8, 3, 256, 5
INVARIANT = {"batch_invariant": True, "backend": "auto"}
EVERY_ROW = slice(None)


@cache
def normal(*shape, dtype=BF16, scale=1.0):
    generator = torch.Generator(DEVICE).manual_seed(sum(shape))
    return (scale * torch.randn(shape, device=DEVICE, generator=generator)).to(dtype)


@cache
def scales(*shape):
    return (1 + normal(*shape, dtype=FP32).abs()) / 64


@cache
def int4_weight():
    return packed(N, K, group=128)


def product(a, b, **options):
    return Call("matmul", a, b, out_dtype=FP32, **INVARIANT | options)


def dense(rows, **options):
    return product(normal(M, K)[rows], normal(N, K).T, bias=normal(N, dtype=FP32), **options)


def fp8(rows):
    terms = {"scale_a": scales(M)[rows], "scale_b": scales(N), "bias": normal(N, dtype=FP32)}
    return product(normal(M, K)[rows].to(E4M3), normal(N, K, dtype=E4M3).T, **terms)


def block_scaled(rows):
    weight = normal(N, K, dtype=E4M3)
    return product(normal(M, K)[rows], weight.T, scale_b=scales(blocks(N), blocks(K)).T)


def int4(rows):
    return product(normal(M, K)[rows], int4_weight().T)


def tf32(rows):
    return product(normal(M, K, dtype=FP32)[rows], normal(N, K, dtype=FP32).T, precision="tf32")


def gated(rows):
    gate, up = normal(2, N, K, scale=K**-0.5)
    return Call("gated_matmul", normal(M, K)[rows], gate, up, **INVARIANT)


def experts_of(rows):
    """Some ids name no expert."""
    return normal(M, EXPERTS + 1, dtype=FP32).topk(TOP_K).indices[rows]


def grouped(rows):
    """Its result has the rows sorted by expert."""
    ids = experts_of(rows)[:, 0] % EXPERTS
    offsets = ids.bincount(minlength=EXPERTS).cumsum(0).int()
    arrays = normal(M, K)[rows][ids.argsort(stable=True)], normal(EXPERTS, N, K).mT, offsets
    return Call("grouped_matmul", *arrays, out_dtype=FP32, **INVARIANT)


def layer(rows, dtype=BF16, scale=N**-0.5, **options):
    shapes = (EXPERTS, 2 * INNER, N), (EXPERTS, N, INNER)
    weights = (normal(*shape, dtype=dtype, scale=scale) for shape in shapes)
    slots = experts_of(rows), scales(M, TOP_K)[rows]
    return Call("moe", normal(M, N)[rows], *weights, *slots, **INVARIANT | options)


def fp8_layer(rows):
    gate_up_scale = scales(EXPERTS, blocks(2 * INNER), blocks(N))
    down_scale = scales(EXPERTS, blocks(N), blocks(INNER))
    return layer(rows, E4M3, 1.0, gate_up_scale=gate_up_scale, down_scale=down_scale)


def per_head_view():
    """Its axes do not merge into rows, so it is a batch, which the grouped kernel runs."""
    a = normal(M, K).view(4, -1, K)[:, :FEW]
    return product(a, normal(N, K).T, bias=normal(N, dtype=FP32))


def the_other_way_round(build):
    """A tile that is swapped if the whole batch's is not."""
    swapped = int("swapped" not in build(EVERY_ROW).route().name)
    tile = {"block_m": 64, "block_n": 32, "splits": 1, "half_ring": 0, "swapped": swapped}
    return OnTile(build(slice(29)), "skinny", **tile)


@cache
def linear_layer():
    model = torch.nn.Linear(K, N, device=DEVICE, dtype=BF16).requires_grad_(False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear, "prebuild", lambda *_, **__: None)  # which builds for larger M too
        accelerate(model, batch_invariant=True)(normal(M, K)[:0])
    return model


PRODUCTS = dense, fp8, block_scaled, int4, tf32, gated, layer, fp8_layer
SWAPPABLE = dense, fp8, block_scaled


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    sizes = EVERY_ROW, slice(FEW)
    calls = [build(rows) for build in (*PRODUCTS, grouped) for rows in sizes]
    calls += [build(slice(1)) for build in (grouped, layer, fp8_layer)]
    calls += [per_head_view(), dense(slice(FEW), batch_invariant=None)]
    jobs = [call.route for call in calls]
    jobs += [lambda build=build: the_other_way_round(build).route() for build in SWAPPABLE]
    weight, bias = linear_layer().parameters()
    launch = partial(eager.launch, batch_invariant=True)
    for m in (round(2 ** (half / 2)) for half in range(6, 25)):
        jobs.append(partial(launch, True, normal(M, K)[:m], weight, bias))
    jobs += [partial(launch, False, normal(M, N)[rows], weight, None) for rows in sizes]
    compile_together(jobs)


def assert_same_bits(got, want, what):
    assert want.isfinite().all() and want.any()
    assert torch.equal(got, want), f"{what}: {(got != want).sum()} of {got.numel()} differ"


@pytest.mark.parametrize("build", PRODUCTS)
def test_a_few_rows_alone_get_the_bits_that_they_have_among_many(build):
    whole = build(EVERY_ROW)()
    picks = [slice(start, start + m) for m in (1, FEW) for start in range(1, M - FEW, 64)]
    got = torch.cat([build(rows)() for rows in picks])
    what = f"{build(picks[-1]).route().name} against {build(EVERY_ROW).route().name}"
    assert_same_bits(got, torch.cat([whole[rows] for rows in picks]), what)
    shuffled = torch.randperm(M, device=DEVICE)
    assert_same_bits(build(shuffled)(), whole[shuffled], "in other places")


def test_the_default_mode_would_not_pass():
    few, whole = dense(slice(FEW), batch_invariant=None)(), dense(EVERY_ROW)()[:FEW]
    assert not torch.equal(few, whole)
    torch.testing.assert_close(few, whole, rtol=0, atol=0.02)


@pytest.mark.parametrize("build", SWAPPABLE)
def test_swapped_and_unswapped_tiles_agree(build):
    call = the_other_way_round(build)
    assert_same_bits(call(), build(EVERY_ROW)()[:29], call.route().name)


def test_a_batch_agrees_with_one_product():
    assert_same_bits(per_head_view()(), dense(EVERY_ROW)().view(4, -1, N)[:, :FEW], "as a batch")


def test_a_row_in_a_group_owes_nothing_to_the_other_rows():
    def unsorted(rows):
        order = (experts_of(rows)[:, 0] % EXPERTS).argsort(stable=True)
        return grouped(rows)()[order.argsort()]

    whole = unsorted(EVERY_ROW)
    for rows in (slice(1), slice(70, 70 + FEW), torch.randperm(M, device=DEVICE)):
        assert_same_bits(unsorted(rows), whole[rows], "regrouped")


@pytest.mark.parametrize("build", [layer, fp8_layer])
def test_a_token_owes_nothing_to_its_neighbours_routing(build):
    call = build(EVERY_ROW)
    whole, (*tensors, ids, weights) = call(), call.arrays
    for others in (0, -1):  # all to one expert, and to none
        rerouted = ids.clone()
        rerouted[1::2] = others
        call.arrays = *tensors, rerouted, weights
        assert_same_bits(call()[::2], whole[::2], f"the others go to {others}")


def test_a_layer_at_every_m():
    model, x = linear_layer(), normal(M, K)
    whole = model(x)
    differs = torch.stack([(model(x[-m:]) != whole[-m:]).any() for m in range(1, M + 1)])
    assert not differs.any(), f"at M = {(differs.nonzero().flatten() + 1).tolist()[:20]}"
    torch.testing.assert_close(whole, torch.addmm(model.bias, x, model.weight.T), rtol=0, atol=0.04)


def test_a_layers_input_gradient_and_its_calls_under_a_mode():
    def step(rows):
        x = normal(M, K)[rows].detach().requires_grad_()
        out = linear_layer()(x)
        out.backward(normal(M, N)[rows])
        return torch.cat([out.detach(), x.grad], 1)

    whole, picks = step(EVERY_ROW), [slice(start, start + FEW) for start in range(0, M, 128)]
    want = torch.cat([whole[rows] for rows in picks])
    assert_same_bits(torch.cat([step(rows) for rows in picks]), want, "a short step")
    with FlopCounterMode(display=False):
        got = torch.cat([step(rows) for rows in picks])
    assert_same_bits(got, want, "under a mode")
