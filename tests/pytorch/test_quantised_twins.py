"""The twins on packed and block-scaled weights. With `launches`, a call takes the GPU's path."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

import quantised  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402
from twin_calls import BF16, E, T, ends, integers, layer  # noqa: E402

import harness  # noqa: E402
from harness.storage.shapes import read_shapes  # noqa: E402
from harness.torch import grouped_matmul, linear, matmul, moe, quantize, record  # noqa: E402

N, K = 136, 200


def packed(*shape, format="int4", g_idx=False):
    torch.manual_seed(0)
    codes, steps = (
        torch.randint(16, shape).byte(),
        torch.randint(3, (*shape[:-1], -(-shape[-1] // 32))),
    )
    scales = (122 + steps).byte() if format == "mxfp4" else 2.0**steps / 128
    weight = harness.pack(codes, scales, format=format, group=32)
    return replace(weight, order=torch.randperm(shape[-1]).int() if g_idx else None)


def grouped(weight, x, offsets, bias):
    return grouped_matmul(x, weight.mT, offsets, bias=bias, activation="silu")


def experts(gate_up, down, x, ids, weights, down_bias, **options):
    return moe(x, gate_up, down, ids, weights, down_bias=down_bias, **options)


def layer_inputs(tokens):
    return [integers(tokens, K), *layer(tokens)[1][3:], integers(E, K)]


# From a number of tokens: a function, its weights, and its other inputs.
PACKED = {
    "linear": lambda t: (
        lambda w, x, bias: linear(x, w, bias),
        [packed(N, K, g_idx=True)],
        [integers(2, t, K), integers(N)],
    ),
    "a vector": lambda t: (lambda w, x: linear(x, w), [packed(N, K)], [integers(K)]),
    "untransposed": lambda t: (lambda w, x: matmul(x, w.T.T), [packed(N, K)], [integers(t, N)]),
    "batched": lambda t: (
        lambda w, x, bias: matmul(x, w.mT, bias),
        [packed(E, N, K, format="mxfp4")],
        [integers(t, K), integers(E, 1, N)],
    ),
    "grouped": lambda t: (grouped, [packed(E, N, K)], [integers(t, K), ends(t), integers(E, N)]),
    "moe": lambda t: (experts, [packed(E, 2 * N, K), packed(E, K, N)], layer_inputs(t)),
}


def fp8(*shape):
    return quantised.quantize(integers(*shape).detach(), (128, 128))


def scaled_linear(w, scales, x):
    return linear(x, w, scale_weight=scales)


def quantised_first(w, scales, x, bias):
    values, of_x = quantize(x)
    return linear(values, w, bias, scale_x=of_x, scale_weight=scales)


def scaled_experts(gate_up, first, down, second, *inputs):
    return experts(gate_up, down, *inputs, gate_up_scale=first, down_scale=second)


SCALED = {
    "linear": lambda t: (scaled_linear, fp8(N, K), [integers(2, t, K)]),
    "quantised first": lambda t: (quantised_first, fp8(N, K), [integers(t, K), integers(N)]),
    "grouped": lambda t: (
        lambda w, scales, x, offsets: grouped_matmul(x, w.mT, offsets, scale_b=scales.mT),
        fp8(E, N, K),
        [integers(t, K), ends(t)],
    ),
    "moe": lambda t: (scaled_experts, [*fp8(E, 2 * N, K), *fp8(E, K, N)], layer_inputs(t)),
}


def step(function, inputs, dtype=None):
    """The output, and a gradient for each input that wants one."""
    inputs = [x.to(dtype) if dtype and x.is_floating_point() else x for x in inputs]
    out = function(*inputs)
    grad = integers(*out.shape, dtype=out.dtype)
    return [out.detach(), *torch.autograd.grad(out, [x for x in inputs if x.requires_grad], grad)]


def bound(build, tokens=T):
    function, weights, inputs = build(tokens)
    return partial(function, *weights), inputs


def assert_near(got, want, share=0.02):
    for own, theirs in zip(got, want, strict=True):
        limit = share * theirs.abs().max().item()
        torch.testing.assert_close(own.double(), theirs.double(), rtol=0, atol=limit)


@pytest.fixture(params=["reference", "our path"])
def either_path(request):
    return request.getfixturevalue("launches") if request.param == "our path" else None


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_weight_has_its_dense_values_and_gradients(name, either_path):
    function, weights, inputs = PACKED[name](T)
    got = step(partial(function, *weights), inputs)
    assert either_path is None or len(either_path) >= 2
    dense = [weight.dequantize(BF16).double() for weight in weights]
    assert_near(got, step(partial(function, *dense), inputs, torch.float64))


def test_lora_trains_through_packed_layers_and_keeps_nothing_dense(launches):
    first, second, x, kept = packed(N, K), packed(K, N), integers(T, K).detach(), []
    a, b = integers(4, K), integers(N, 4)

    def model(first, second):
        return lambda a, b: linear(linear(x, first) + x @ a.T @ b.T, second)

    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        got = step(model(first, second), [a, b])
    assert max(x.nbytes for x in kept) <= second.nbytes
    assert_near(got, step(model(first.dequantize(BF16), second.dequantize(BF16)), [a, b]))


@pytest.mark.parametrize("name", ["linear", "moe"])
def test_second_derivatives_and_torch_func(name, launches):
    function, weights, (x, *others) = PACKED[name](T)
    others = [other.detach() for other in others]

    def results(weights):
        def of_x(x):
            return function(*weights, x, *others)

        (slope,) = torch.autograd.grad(out := of_x(x), x, out, create_graph=True)
        return *torch.autograd.grad(slope, x, x), torch.func.jvp(of_x, (x,), (x,))[1]

    assert_near(results(weights), results([weight.dequantize(BF16) for weight in weights]))


@pytest.mark.parametrize("name", SCALED)
def test_the_block_scaled_reference_is_the_kernels_arithmetic(name, request):
    function, inputs = bound(SCALED[name])
    want = function(*inputs)
    launches = request.getfixturevalue("launches")
    assert_near([function(*inputs)], [want], 0.01)
    assert (len(launches), want.dtype) == (1, BF16)


@pytest.mark.parametrize("block", [(1, 128), (128, 128)])
def test_quantize_on_the_cpu(block):
    x = torch.randn(2, K, N).mT
    for got, want in zip(quantize(x, block), quantised.quantize(x, block), strict=True):
        assert got.dtype == want.dtype
        assert torch.equal(got.float(), want.float())


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("name", SCALED)
def test_block_scales_refuse_only_the_backward_pass(name, is_compiled, either_path):
    function, inputs = bound(SCALED[name])
    torch.compiler.reset()
    own = torch.compile(function, fullgraph=True, backend="aot_eager") if is_compiled else function
    out = own(*inputs)
    assert torch.equal(out, function(*(x.detach() for x in inputs)))
    with pytest.raises(RuntimeError, match="block-scaled fp8 has no gradient"):
        out.sum().backward()


def test_block_scales_refuse_forward_mode():
    function, (x,) = bound(SCALED["linear"])
    with pytest.raises(RuntimeError, match="block-scaled fp8 has no gradient"):
        torch.func.jvp(function, (x,), (x,))


@pytest.mark.parametrize("name", PACKED)
def test_one_graph_trains_at_every_number_of_tokens(name, launches):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter, (function, _) = CompileCounterWithBackend("aot_eager"), bound(PACKED[name])
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=counter)
    for tokens in (T, 29):
        inputs = PACKED[name](tokens)[2]
        torch.testing.assert_close(step(compiled, inputs), step(function, inputs), rtol=0, atol=0)
    assert counter.frame_count == 1


def test_the_plain_functions_compile_with_packed_weights(launches):
    def both(x, weight, gate_up, down, ids, weights):
        return harness.matmul(x, weight.T), harness.moe(x, gate_up, down, ids, weights)

    (x, *slots, _), weights = layer_inputs(T), PACKED["moe"](T)[1]
    arguments = x.detach(), packed(N, K, g_idx=True), *weights, *slots
    torch.compiler.reset()
    got = torch.compile(both, fullgraph=True, backend="aot_eager")(*arguments)
    torch.testing.assert_close(got, both(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "build", [PACKED["linear"], PACKED["moe"], SCALED["linear"], SCALED["moe"]]
)
def test_autocast_casts_all_but_the_weights(build, is_compiled, either_path):
    function, inputs = bound(build)
    wide = [x.float() if x.is_floating_point() else x for x in inputs]
    torch.compiler.reset()
    own = torch.compile(function, fullgraph=True, backend="aot_eager") if is_compiled else function
    with torch.autocast("cpu", BF16), torch.no_grad():
        got = own(*wide)
    torch.testing.assert_close(got, function(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("build", [PACKED["linear"], PACKED["grouped"], *SCALED.values()])
def test_recorded_keys_are_those_looked_up(build, tmp_path, launches):
    function, inputs = bound(build)
    run = (
        partial(step, function, inputs) if build in PACKED.values() else partial(function, *inputs)
    )
    with record(tmp_path / "shapes.csv"):
        run()
    assert not launches
    run()
    shapes = read_shapes(tmp_path / "shapes.csv").shapes
    assert {shape.problem.key: shape.calls for shape in shapes} == Counter(launches)


def test_flops_are_those_of_a_frozen_dense_weight():
    function, weights, inputs = PACKED["moe"](T)
    counts = []
    for own in (weights, [weight.dequantize(BF16) for weight in weights]):
        with FlopCounterMode(display=False) as counter:
            step(partial(function, *own), inputs)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_a_bad_argument_is_the_same_error_on_every_device(either_path):
    (x, ids, weights, _), weight, (w8, scales) = layer_inputs(T), packed(N, K), fp8(N, K)
    gate_up, down = PACKED["moe"](T)[1]
    in_numpy = replace(weight, data=weight.data.numpy())
    for error, message, call in (
        (TypeError, "`a` is float32", lambda: linear(x.float(), weight)),
        (ValueError, "it must have 200 rows", lambda: matmul(x, weight)),
        (ValueError, r"it must be \[N,K\]", lambda: linear(x, gate_up)),
        (ValueError, "holds its own scales", lambda: linear(x, weight, scale_weight=scales)),
        (TypeError, r"move it with `\.to", lambda: linear(x, in_numpy)),
        (ValueError, r"\(2, 2\) or \(2, 136\)", lambda: linear(x, w8, scale_weight=scales[:1])),
        (ValueError, "or neither", lambda: moe(x, gate_up, down.dequantize(BF16), ids, weights)),
        (ValueError, "`block` is", lambda: quantize(x, (1, 64))),
    ):
        with pytest.raises(error, match=message):
            call()
