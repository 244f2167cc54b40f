"""`harness.moe`."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from calls import (  # noqa: E402
    BF16,
    FP16,
    FP32,
    captured,
    compile_calls,
    copy_late,
    integers,
    peak_bytes,
    surrounded,
)
from layer_calls import EXPERTS, HIDDEN, TOKENS, TOP_K, gpt_oss, layer, routing  # noqa: E402

MANY = partial(layer, 3000, 8, 4, 520, 392)


def with_narrow_routing():
    call = layer()
    x, gate_up, down, ids, weights = call.arrays
    call.arrays = x, gate_up, down, ids.int().T.contiguous().T, weights.to(BF16).T.contiguous().T
    return call


CASES = {
    "relu, which is exact": layer,
    **{str(name): partial(layer, activation=name) for name in ("silu", "gelu", "gelu_erf", None)},
    "auto": partial(layer, backend="auto"),
    "one token": partial(layer, 1),
    "no tokens": partial(layer, 0),
    "thousands of tokens": MANY,
    "a tenth of those": partial(layer, 300, *MANY.args[1:]),
    "one expert": partial(layer, experts=1, top_k=1),
    "300 experts, and ten for each token": partial(layer, experts=300, top_k=10),
    "fp16": partial(layer, dtype=FP16),
    "fp32": partial(layer, hidden=37, inner=21, dtype=FP32),
    "unaligned": partial(layer, hidden=HIDDEN + 3, inner=133),
    "fp32 biases": partial(layer, bias_dtype=FP32),
    "interleaved": partial(layer, interleaved=True),
    "strided int32 ids and bf16 weights": with_narrow_routing,
    "gpt-oss": gpt_oss,
    "gpt-oss, with another limit": partial(gpt_oss, limit=1.5),
    "gpt-oss, with thousands of tokens": partial(gpt_oss, *MANY.args),
}


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    compile_calls(CASES.values())


@pytest.mark.parametrize("name", CASES)
def test_matches(name, torch):
    CASES[name]().check()


def test_gpt_oss_is_as_in_transformers(torch):
    modeling = pytest.importorskip("transformers.models.gpt_oss.modeling_gpt_oss")
    call = gpt_oss()
    x, gate_up, down, ids, weights = call.arrays
    config = modeling.GptOssConfig(
        hidden_size=HIDDEN, intermediate_size=down.shape[2], num_local_experts=EXPERTS
    )
    config._experts_implementation = "eager"
    theirs = modeling.GptOssExperts(config).to(x.device, torch.float64)
    state = {"gate_up_proj": gate_up.mT, "down_proj": down.mT}
    state |= {f"{name}_proj_bias": call.options[f"{name}_bias"] for name in ("gate_up", "down")}
    theirs.load_state_dict(state)
    call.wanted()._replace(value=theirs(x.double(), ids, weights.double())).check(call())


def test_every_slot_goes_to_one_expert(torch):
    call = layer()
    call.arrays[3].fill_(EXPERTS - 2)
    call.check()


@pytest.mark.parametrize("share", [0.4, 1])
def test_an_id_that_names_no_expert_is_skipped_whatever_its_weight(share, torch):
    call = layer()
    ids, weights = call.arrays[3:]
    skipped = torch.rand_like(weights) < share
    bad = ids.new_tensor([EXPERTS, -1, 2**32, 2**32 + 1, -(2**63)])
    ids.copy_(bad[torch.randint_like(ids, len(bad))].where(skipped, ids))
    weights[skipped] = torch.nan
    call.check()


def test_a_nan_stays_with_its_token_or_its_expert(torch):
    call = layer()
    x, gate_up, down, ids, _ = call.arrays
    want = call.check()
    x[5], gate_up[1], down[2] = torch.nan, torch.nan, torch.nan
    want[5], want[((ids == 1) | (ids == 2)).any(1)] = torch.nan, torch.nan
    torch.testing.assert_close(call(), want, rtol=0, atol=0, equal_nan=True)


def test_touches_nothing_round_its_arrays(torch):
    call = layer()
    call.arrays = *(surrounded(x)[0] for x in call.arrays[:3]), *call.arrays[3:]
    out, whole = surrounded(integers(TOKENS, HIDDEN))
    call.check(out=out)
    assert whole.isnan().sum() == whole.numel() - out.numel()


def test_follows_ids_that_the_launch_before_writes_late(torch, device):
    call, later = layer(), routing(TOKENS, EXPERTS, TOP_K)
    out = call()
    call(out=out)  # the next one is a repeated call, which takes far under a millisecond
    copy_late(call.arrays[3], later, device)
    call(out=out)
    assert torch.equal(call.arrays[3], later)
    call.wanted().check(out)


def test_a_graph_follows_a_new_routing(torch):
    replay = captured(call := layer())
    ids = call.arrays[3]
    for later in (routing(TOKENS, EXPERTS, TOP_K), torch.zeros_like(ids), ids + 3):
        ids.copy_(later)
        call.wanted().check(replay())


def test_the_bits_repeat_wherever_a_token_stands(torch):
    call = MANY()
    x, gate_up, down, ids, weights = call.arrays
    x.normal_(), weights.uniform_()
    first = call()
    assert all(torch.equal(call(), first) for _ in range(10))
    call.arrays = x.flip(0), gate_up, down, ids.flip(0), weights.flip(0)
    assert torch.equal(call().flip(0), first)


def test_ten_times_the_tokens_take_about_ten_times_the_memory(torch):
    few, many = (peak_bytes(CASES[name]()) for name in ("a tenth of those", "thousands of tokens"))
    assert 6 * few < many < 11 * few  # the allocator may add up to 1 MiB to a block


@pytest.mark.exclusive
def test_ten_times_the_tokens_take_about_ten_times_as_long(torch):
    def milliseconds(tokens):
        call = layer(tokens, 8, 4, 1024, 512)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        times = []
        for _ in range(5):
            torch.cuda._sleep(20_000_000)  # so that the launches are queued before the clock starts
            start.record()
            call()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end))
        return min(times)

    assert 6 < milliseconds(100_000) / milliseconds(10_000) < 12


def test_ids_on_the_host_are_refused(torch):
    call = layer()
    call.arrays = *call.arrays[:3], call.arrays[3].cpu(), call.arrays[4]
    with pytest.raises(TypeError, match="`expert_ids` is not on an NVIDIA GPU"):
        call()
