"""`harness.torch` on packed and block-scaled weights, and in tf32."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

import quantised  # noqa: E402
from calls import BF16, DEVICE, FP32, captured, compile_together, ends, integers  # noqa: E402
from layer_calls import routing  # noqa: E402
from quantised_calls import fp8_weight, lossless, packed  # noqa: E402

import harness.torch  # noqa: E402
from harness.torch import accelerate, grouped_matmul, linear, moe, quantize  # noqa: E402

M, N, K, E = 65, 192, 200, 4


def dense_layer():
    weights, inputs = [packed(N, K, g_idx=True)], [integers(M, K), integers(N)]
    return lambda w, x, bias: linear(x, w, bias), weights, inputs


def grouped():
    offsets = ends(3, 3, 40, 60)
    return lambda w, x: grouped_matmul(x, w.mT, offsets), [packed(E, N, K)], [integers(M, K)]


def experts(format="int4", **options):
    ids = routing(M, E, 2)

    def layer(gate_up, down, x, weights):
        return moe(x, gate_up, down, ids, weights, **options)

    both = [packed(E, *shape, format=format) for shape in ((2 * N, K), (K, N))]
    return layer, both, [integers(M, K, most=1) / 4, torch.rand(M, 2, device=DEVICE)]


PACKED = {
    "linear": dense_layer,
    "grouped": grouped,
    "moe": experts,
    "gpt-oss": partial(experts, "mxfp4", activation="gpt_oss", interleaved=True, limit=1000.0),
}


def step(function, weights, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*weights, *inputs)
    grad = (torch.arange(out.numel(), device=DEVICE) % 7 - 3).view(out.shape).to(out.dtype)
    return out.detach(), *torch.autograd.grad(out, inputs, grad)


def check(got, function, weights, inputs):
    """In fp64, the twins are PyTorch's own ops."""
    dense = [weight.dequantize(BF16).double() for weight in weights]
    for own, want in zip(got, step(function, dense, [x.double() for x in inputs]), strict=True):
        torch.testing.assert_close(own.double(), want, rtol=0, atol=want.abs().max().item() / 64)


def block_scaled():
    (w, scales), x = fp8_weight(N, K), lossless(M, K)

    def function(x):
        values, of_x = quantize(x)
        return linear(values, w, scale_x=of_x, scale_weight=scales)

    return function, x, quantised.matmul(x, w.T, scale_b=scales.T)


@pytest.fixture(scope="module", autouse=True)
def compiled(device):
    def run(case):
        with torch.autograd.set_multithreading_enabled(False):  # or one thread runs every backward
            step(*case)

    function, x, _ = block_scaled()
    compile_together([*(partial(run, build()) for build in PACKED.values()), partial(function, x)])


@pytest.mark.parametrize("name", PACKED)
def test_values_and_gradients_eagerly_and_in_a_graph(name, torch):
    case = PACKED[name]()
    check(step(*case), *case)
    replay = captured(partial(step, *case))
    case[2][0].neg_()
    check(replay(), *case)


@pytest.mark.parametrize("name", ["linear", "moe"])
def test_compiles_whole_under_autocast(name, torch):
    function, weights, inputs = PACKED[name]()
    own = torch.autocast(DEVICE, BF16)(torch.compile(function, fullgraph=True, backend="aot_eager"))
    check(step(own, weights, [x.float() for x in inputs]), function, weights, inputs)


def test_block_scales_eagerly_compiled_and_in_a_graph(torch):
    function, x, wanted = block_scaled()
    wanted.check(function(x))
    wanted.check(captured(partial(function, x))())
    wanted.check(torch.compile(function, fullgraph=True, backend="aot_eager")(x))


def test_the_plain_functions_compile_whole(torch):
    def both(x, weight):
        return harness.matmul(x, weight.T), harness.quantize(x)[1]

    x, weight = integers(M, K), packed(N, K)
    got = torch.compile(both, fullgraph=True, backend="aot_eager")(x, weight)
    torch.testing.assert_close(got, both(x, weight), rtol=0, atol=0)


def test_an_fp32_layer_follows_pytorchs_setting(torch):
    layer = accelerate(torch.nn.Linear(256, 256, bias=False, device=DEVICE)).requires_grad_(False)
    layer.weight.copy_(torch.eye(256))
    whole = integers(M, 256, dtype=FP32, most=100)
    x = whole * (1 + 2**-14)
    assert torch.equal(layer(x), x)
    setting = torch.backends.cuda.matmul
    earlier, setting.fp32_precision = setting.fp32_precision, "tf32"
    try:
        assert harness.torch.coverage(layer, lambda: layer(x)) == {"": "reached"}
        assert torch.equal(layer(x), whole)
    finally:
        setting.fp32_precision = earlier
