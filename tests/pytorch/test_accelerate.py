"""`accelerate` changes nothing but who multiplies, builds ahead, and says what it reached."""

import gc
import pickle
import weakref
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from transparency import CHECKS, integers, twins  # noqa: E402

from harness.torch import accelerate, coverage, eager, linear  # noqa: E402

nn, BF16 = torch.nn, torch.bfloat16


@pytest.mark.parametrize("name", CHECKS)
def test_it_is_transparent(name, launches):
    torch.manual_seed(0)
    CHECKS[name]("cpu", launches)


def test_quantisation_says_that_it_skips_our_layers():
    quantize = partial(torch.ao.quantization.quantize_dynamic, qconfig_spec={nn.Linear})
    model = accelerate(nn.Sequential(nn.Linear(8, 8)))
    with pytest.warns(UserWarning, match="enabled=False"):
        quantize(model)
    assert "Quantized" in repr(quantize(accelerate(model, enabled=False)))


def test_a_weight_that_is_swapped_or_shadowed_is_followed(launches):
    ours, theirs, x = twins("cpu")
    other = {"0.weight": integers("cpu", 8, 8)}
    assert torch.equal(*(torch.func.functional_call(m, other, x) for m in (ours, theirs)))
    for model in (ours, theirs):
        vars(model[0])["weight"] = other["0.weight"]
    assert torch.equal(ours(x), theirs(x))


def test_a_dropped_model_is_freed_at_once(launches):
    gc.disable()
    try:
        weight = weakref.ref(accelerate(nn.Linear(8, 8)).weight)
        assert weight() is None
    finally:
        gc.enable()


def stack():
    return nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 8, bias=False), nn.Linear(8, 16))


FORWARD = [((16, 8), BF16, True, BF16), ((8, 16), None, True, BF16)]
BACKWARD = [((16, 8), None, False, BF16), ((8, 16), None, False, BF16)]


def test_builds_start_at_once_and_for_gradients_only_when_wanted(launches, builds):
    model = accelerate(stack().bfloat16())
    assert builds == FORWARD
    with torch.no_grad():
        model(integers("cpu", 3, 8))
    assert set(builds) == set(FORWARD)


@pytest.mark.parametrize("arrival", ["moved", "unpickled", "autocast"])
def test_otherwise_the_first_call_starts_every_layers(arrival, launches, builds, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(eager, "is_on_gpu", lambda tensor: arrival == "autocast")
        model = accelerate(stack() if arrival == "autocast" else stack().bfloat16())
        model(torch.ones(8, dtype=model[0].weight.dtype))
    if arrival == "unpickled":
        model = pickle.loads(pickle.dumps(model))
    assert builds == []
    with torch.autocast("cpu", BF16, enabled=arrival == "autocast"):
        model[0](integers("cpu", 3, 8))
        assert builds == FORWARD + BACKWARD
        model(integers("cpu", 3, 8))
    assert builds == FORWARD + BACKWARD


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_coverage_names_each_layer_and_its_reason(launches):
    model = nn.ModuleDict({name: nn.Linear(8, 8) for name in ("narrow", "idle", "replaced")})
    model.update({"own": Doubled(8, 8), "attention": nn.MultiheadAttention(8, 2)})
    model.bfloat16().update({"full": nn.Linear(8, 8), "words": nn.Embedding(8, 8)})
    model["replaced"].forward = torch.relu
    accelerate(model)["late"] = nn.Linear(8, 8)
    expected = {
        "narrow": "reached",
        "idle": "reached",
        "replaced": "its `forward` was replaced on the instance",
        "own": "Doubled has a `forward` of its own",
        "attention": "MultiheadAttention holds matrices, but is no linear layer",
        "attention.out_proj": "its parent uses the weight without calling the layer",
        "full": "fp32 outside autocast, and tf32 is not allowed",
        "late": "not switched on",
    }
    assert coverage(model) == expected

    def step():
        x = torch.ones(2, 8)
        torch.compile(model["narrow"], backend="eager")(x.bfloat16())
        for is_cast in (True, True, False):
            with torch.autocast("cpu", BF16, enabled=is_cast):
                model["full"](x)

    mixed = "2 of 3 calls reached; 1 of 3 calls fp32 outside autocast, and tf32 is not allowed"
    assert coverage(model, step) == expected | {"idle": "not called", "full": mixed}
    assert len(launches) == 3


def test_coverage_on_the_cpu_says_so():
    assert coverage(twins("cpu")[0]) == dict.fromkeys("02", "on the cpu device")


@pytest.mark.parametrize(
    ("dtype", "has_grad", "is_ever_short"),
    [
        (torch.float32, True, True),
        (torch.float32, False, True),
        (BF16, True, True),
        (BF16, False, False),
    ],
)
def test_a_short_product_that_needs_python_stays_with_pytorch(
    dtype, has_grad, is_ever_short, launches, monkeypatch
):
    monkeypatch.setattr("harness.torch.eager.FLOPS_THAT_HIDE_PYTHON", 2 * 4 * 8 * 8)
    for rows, n, is_ours in ((3, 8, False), (4, 8, True), (1, 9, True)):
        layer, x = accelerate(nn.Linear(8, n, dtype=dtype)), torch.ones(rows, 8, dtype=dtype)
        launches.clear()
        with torch.autocast("cpu", BF16), torch.set_grad_enabled(has_grad):
            (verdict,) = coverage(layer, partial(layer, x)).values()
            assert bool(launches) == (verdict == "reached") == (is_ours or not is_ever_short)
            launches.clear()
            linear(x, layer.weight)
            assert launches
