"""Fused blocks on the real kernels: their results, new values of M, graphs and memory."""

import copy
import weakref

import pytest

torch = pytest.importorskip("torch")

from fused_blocks import BLOCKS, WIDTH, Gated, Layer, assert_as_close, step, trio  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from harness.ops import fused  # noqa: E402
from harness.torch import accelerate  # noqa: E402
from harness.torch.listeners import LISTENERS  # noqa: E402

OPERATIONS = fused.FORWARD, fused.GRADIENT, fused.SHARED


@pytest.fixture(autouse=True)
def no_builds_ahead(monkeypatch, no_product_is_too_short):
    """Each test would otherwise start dozens that it never uses."""
    monkeypatch.setattr(fused, "prebuild", lambda *_, **__: None)
    monkeypatch.setattr("harness.ops.linear.prebuild", lambda *_, **__: None)


@pytest.mark.parametrize("kind", [kind for kind in BLOCKS if kind.fused])
def test_a_block_is_fused_and_as_close_as_pytorch(kind):
    ours, theirs, exact, x = trio(kind, "cuda")
    heard = []
    LISTENERS.append(lambda _, verdict, is_fused: is_fused and heard.append(verdict))
    try:
        got = step(ours, x)
    finally:
        LISTENERS.pop()
    assert heard == ["reached"] * len(kind.fused.split())
    assert_as_close(got, step(theirs, x), step(exact, x.double()))
    assert all(a is b or torch.equal(a, b) for a, b in zip(step(ours, x), got, strict=True))


def test_under_autocast_and_a_checkpoint():
    ours, theirs, exact, x = trio(Layer, "cuda", torch.float32)
    with torch.autocast("cuda", torch.bfloat16):
        got = step(ours, x, lambda x: checkpoint(ours, x, use_reentrant=False))
        usual = step(theirs, x)
    assert_as_close(got, usual, step(exact, x.double()))


def test_autocast_copies_a_weight_once_in_a_block_and_never_keeps_it():
    ours, _, _, x = trio(Gated, "cuda", torch.float32)
    results = []
    for value in (0, 1):  # the first block's graph is still alive
        ours.down.weight.data.fill_(value), ours.down.bias.data.zero_()
        with torch.autocast("cuda", torch.bfloat16):
            results += [ours(x), ours(x)]
    copies = [out.grad_fn.saved_tensors[-1] for out in results]
    assert copies[0] is copies[1] is not copies[2] is copies[3]
    assert not results[0].any() and results[2].any()
    last = weakref.ref(copies[-1])
    del results, copies
    assert last() is None


def test_a_new_m_gets_the_bits_that_planning_gives(monkeypatch):
    ours, _, _, _ = trio(Layer, "cuda")
    inputs = [torch.randn(1, m, WIDTH, device="cuda").bfloat16() for m in (39, 37, 38, 35, 34)]
    planned = []
    for x in inputs:
        for operation in OPERATIONS:
            operation.forget()
        with torch.no_grad():
            planned.append(ours(x))
    monkeypatch.setattr(fused.SHARED, "_prepare_anew", None)
    with torch.no_grad():
        assert all(torch.equal(ours(x), want) for x, want in zip(inputs, planned, strict=True))


def test_a_remembered_call_still_heeds_hooks_modes_and_new_weights():
    ours, theirs, _, x = trio(Layer, "cuda")
    with torch.no_grad():
        assert torch.equal(ours(x), ours(x))
        with FlopCounterMode(display=False) as counter:
            ours(x)
        for model in (ours, theirs):
            model.a.k.weight.data = -model.a.k.weight.data
            model.m.up.register_forward_hook(lambda *call: -call[-1])
        assert (ours(x) - theirs(x)).norm() < 0.01 * theirs(x).norm()
    assert counter.get_total_flops() > 0


def test_a_batch_of_gradients():
    ours, theirs, exact, x = trio(Gated, "cuda")
    seeds = torch.randn(2, *x.shape, device="cuda", dtype=x.dtype)
    results = [
        torch.autograd.grad(model(own), own, seeds.to(own.dtype), is_grads_batched=True)
        for model, own in ((ours, x), (theirs, x), (exact, x.double()))
    ]
    assert_as_close(*results)


def test_a_graph_follows_its_input():
    ours, _, _, x = trio(Layer, "cuda")
    x, graph = x.detach(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        want = ours(-x)
        with torch.cuda.graph(graph):
            out = ours(x)
    x.neg_()
    graph.replay()
    assert torch.equal(out, want)


@pytest.mark.long
def test_a_long_step_is_as_close_and_takes_no_more_memory():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        num_attention_heads=8, num_key_value_heads=2, vocab_size=64, **sizes
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        theirs = transformers.LlamaModel(config).bfloat16()
        x = torch.randn(3, 1999, 1024, dtype=torch.bfloat16, requires_grad=True)
    results, peaks = [], []
    for model in (accelerate(copy.deepcopy(theirs)), theirs, copy.deepcopy(theirs).float()):
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        results.append(step(model, x, lambda x, m=model: m(inputs_embeds=x.to(m.dtype))[0]))
        peaks.append(torch.cuda.max_memory_allocated() - held)
    assert_as_close(*results)
    assert peaks[0] <= peaks[1]
