"""A call that asks for batch invariance reaches the launcher with it, by every way there is."""

import pickle
from contextlib import nullcontext
from functools import partial
from importlib import import_module

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from test_quantised_twins import fp8, packed  # noqa: E402
from torch.overrides import BaseTorchFunctionMode  # noqa: E402
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402
from twin_calls import CALLS, E, T, ends, integers  # noqa: E402

import harness  # noqa: E402
from harness.ops.request import Options  # noqa: E402
from harness.spec import D  # noqa: E402
from harness.torch import (  # noqa: E402
    accelerate,
    coverage,
    eager,
    grouped_matmul,
    linear,
    matmul,
    moe,
    ops,
)
from harness.torch.problems import problem_of  # noqa: E402

nn, BF16 = torch.nn, torch.bfloat16
ROWS, N, K = 6, 16, 24
STEP = [(ROWS, N, K, True), (ROWS, K, N, True), (N, K, ROWS, False)]  # the last is the weight's


@pytest.fixture
def launched(problems, monkeypatch):
    """Each launch's M, N and K, and whether it is invariant. Every product is short."""
    monkeypatch.setattr(eager, "FLOPS_THAT_HIDE_PYTHON", 1e11)
    return lambda: [(x.m, x.n, x.k, x.numerics.batch_invariant) for x in problems]


def new_layer(dtype=BF16):
    return accelerate(nn.Linear(K, N, dtype=dtype), batch_invariant=True)


def under(context):
    def call(layer, x):
        with context():
            return layer(x)

    return call


def selectively_checkpointed(layer, x):
    contexts = partial(create_selective_checkpoint_contexts, [ops.LINEAR])
    return checkpoint(layer, x, use_reentrant=False, context_fn=contexts)


WAYS = {
    "eager": lambda layer, x: layer(x),
    "unpickled": lambda layer, x: pickle.loads(pickle.dumps(layer))(x),
    "the function": lambda layer, x: linear(x, layer.weight, layer.bias, batch_invariant=True),
    "the op": lambda layer, x: ops.LINEAR(x, layer.weight, layer.bias, batch_invariant=True),
    "checkpoint": partial(checkpoint, use_reentrant=False),
    "selective checkpoint": selectively_checkpointed,
    "a function mode": under(BaseTorchFunctionMode),
    "a dispatch mode": under(partial(FlopCounterMode, display=False)),
    "a default device": under(partial(torch.device, "cpu")),
    "autocast": under(partial(torch.autocast, "cpu", BF16)),
    "compiled": lambda layer, x: torch.compile(layer, fullgraph=True)(x),
    "exported": lambda layer, x: torch.export.export(layer, (x,)).module()(x),
}


@pytest.mark.filterwarnings("error:.*not batch-invariant")
@pytest.mark.parametrize("way", WAYS)
def test_a_short_step_is_ours_and_invariant(way, launched):
    dtype = torch.float32 if way == "autocast" else BF16
    layer, x = new_layer(dtype), integers(2, ROWS // 2, K, dtype=dtype)
    out = WAYS[way](layer, x)
    out.sum().backward()
    got = sorted(launched())
    assert [x for x in got if x[3]] == sorted(STEP[:2])
    assert len(got) == 3
    want = nn.functional.linear(x.to(BF16), layer.weight.to(BF16), layer.bias.to(BF16))
    torch.testing.assert_close(out, want)


def test_compiled_code_follows_the_mode(launched, problems):
    layer, x = nn.Linear(K, N, dtype=BF16).requires_grad_(False), integers(ROWS, K).detach()
    compiled = torch.compile(nn.Sequential(layer), backend="aot_eager", fullgraph=True)
    for is_invariant in (False, True, False):
        accelerate(layer, batch_invariant=is_invariant)
        problems.clear()
        compiled(x)
        assert launched() == STEP[:1] * is_invariant  # this backend keeps PyTorch's own product


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_fp32_is_ours_too_in_the_precision_that_is_allowed(
    precision, launched, problems, monkeypatch
):
    monkeypatch.setattr("harness.torch.tf32._precision_of", lambda *_: precision)
    layer = new_layer(torch.float32)
    layer.weight.requires_grad_(False)
    layer(integers(ROWS, K, dtype=torch.float32, transposed=True)).sum().backward()
    assert launched() == STEP[:2]
    assert {problem.numerics.tf32 for problem in problems} == {precision == "tf32"}


def test_coverage_and_the_builds_know_the_mode(launched, builds):
    layer = new_layer()
    assert builds == [((N, K), BF16, True, BF16, "invariant")]
    assert coverage(layer, partial(layer, integers(ROWS, K))) == {"": "reached"}
    assert ((N, K), None, False, BF16, "invariant") in builds


def test_what_we_cannot_take_is_not_lost_in_silence(launched):
    _, inputs = CALLS["along M"](dtype=torch.float64)
    for call in (
        partial(new_layer(torch.float64), integers(ROWS, K, dtype=torch.float64)),
        partial(torch.func.vmap(new_layer()), integers(2, ROWS, K)),
        partial(grouped_matmul, *inputs[:3], batch_invariant=True),
    ):
        with pytest.warns(UserWarning, match="not batch-invariant"):
            call()
    assert not launched()


def twin_cases():
    """Each is a function, its arguments and its options."""
    x, offsets, slots = integers(T, 256), ends(T), CALLS["moe"]()[1][3:]
    weights, down = integers(E, 256, 256), integers(E, 256, 128)
    (values, scales), (down_values, down_scales) = fp8(E, 256, 256), fp8(E, 256, 128)
    of_layer = {"gate_up_scale": scales, "down_scale": down_scales}
    return {
        "batched": (matmul, (x, weights), {}),
        "grouped": (grouped_matmul, (x, weights, offsets), {"activation": "gelu"}),
        "moe": (moe, (x, weights, down, *slots), {}),
        "packed": (linear, (x[0].detach().requires_grad_(), packed(16, 256)), {}),
        "packed groups": (grouped_matmul, (x, packed(E, 16, 256).mT, offsets), {}),
        "packed moe": (moe, (x, packed(E, 256, 256), packed(E, 256, 128), *slots), {}),
        "scaled": (linear, (x, values[0]), {"scale_weight": scales[0]}),
        "scaled moe": (moe, (x, values, down_values, *slots), of_layer),
    }


@pytest.mark.parametrize("way", ["eager", "under a mode", "compiled"])
@pytest.mark.parametrize("name", twin_cases())
def test_a_twin_passes_it_on_forward_and_to_the_inputs_gradient(name, way, problems):
    function, (x, *others), options = twin_cases()[name]
    torch.compiler.reset()
    if way == "compiled":
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    for is_invariant in (None, True):
        problems.clear()
        with FlopCounterMode(display=False) if way == "under a mode" else nullcontext():
            out = function(x, *others, **options, batch_invariant=is_invariant)
            if has_gradient := not name.startswith("scaled"):
                torch.autograd.grad(out.sum(), x)
        flags = [problem.numerics.batch_invariant for problem in problems]
        assert flags[: 1 + has_gradient] == [bool(is_invariant)] * (1 + has_gradient)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("name", ["matmul", "gated_matmul", "grouped_matmul", "moe"])
def test_so_does_each_function_on_arrays(name, is_compiled, monkeypatch):
    x, weights = integers(T, 256).detach(), packed(E, 256, 256)
    arrays = {
        "matmul": (x, packed(16, 256).T),
        "gated_matmul": (x, x, x),
        "grouped_matmul": (x, weights.mT, ends(T)),
        "moe": (x, weights, packed(E, 256, 128), *CALLS["moe"]()[1][3:]),
    }[name]
    operation, heard = import_module(f"harness.ops.{name}").OPERATION, []

    def run(arrays, options, stream=None):
        heard.append(problem_of(operation._parse, arrays, Options(*options)).numerics)
        return arrays[D]

    monkeypatch.setattr(operation, "run", run)
    function = getattr(harness, name)
    torch.compiler.reset()
    function = torch.compile(function, backend="eager", fullgraph=True) if is_compiled else function
    function(*arrays)
    function(*arrays, batch_invariant=True)
    assert [numerics.batch_invariant for numerics in heard] == [False, True]
