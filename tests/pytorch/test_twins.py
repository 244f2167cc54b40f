"""The batched, grouped and expert twins on the CPU.

With `launches`, a call takes the GPU's path, and our backward passes make its gradients. In fp64 it
takes the plain reference, and autograd makes them. Most tests compare the two.
"""

from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

import float64  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402
from twin_calls import CALLS, E, H, I, K, T, integers, layer, step  # noqa: E402

from harness.torch import grouped_matmul, matmul, moe  # noqa: E402

MAIN = ["batched", "along M", "along K", "moe", "gpt-oss"]
every_call, main_calls = (pytest.mark.parametrize("name", x) for x in (CALLS, MAIN))


def assert_as_in_fp64(got, function, inputs):
    for mine, want in zip(got, step(function, inputs, torch.float64), strict=True):
        torch.testing.assert_close(
            mine.double(), want, rtol=0, atol=0.01 * max(want.abs().flatten().tolist(), default=0)
        )


@every_call
def test_values_and_gradients(name, launches):
    function, inputs = CALLS[name]()
    got = step(function, inputs)
    assert len(launches) >= 2
    assert [x.dtype for x in got[1:]] == [x.dtype for x in inputs if x.requires_grad]
    assert_as_in_fp64(got, function, inputs)


@main_calls
def test_the_cpu_gets_the_reference(name):
    function, inputs = CALLS[name]()
    assert "GemmStaircase" not in function(*inputs).grad_fn.name()
    assert_as_in_fp64(step(function, inputs), function, inputs)


@pytest.mark.parametrize("activation", [*float64.ACTIVATIONS, "gpt_oss"])
def test_the_reference_is_the_layer_that_the_kernels_are_held_to(activation):
    _, inputs = layer(dtype=torch.float64)
    options = {"activation": activation, "interleaved": activation == "gpt_oss"}
    out, *got = step(partial(moe, **options), inputs)
    wanted = float64.Layer(*(x.detach() for x in inputs), **options)
    gradients = list(wanted.gradients(out.sign()).values())[:4]
    torch.testing.assert_close([out, *got], [x.value for x in (wanted.output(), *gradients)])


@main_calls
def test_each_gradient_alone_is_the_same(name, launches):
    function, inputs = CALLS[name]()
    together = iter(step(function, inputs)[1:])
    for own in (x for x in inputs if x.requires_grad):
        _, alone = step(function, [x if x is own else x.detach() for x in inputs])
        assert torch.equal(alone, next(together))


@pytest.mark.parametrize("name", [*MAIN, "along M, stored [E,K,N]", "one B for the batch"])
def test_a_weights_gradient_has_its_layout(name, launches):
    function, inputs = CALLS[name]()
    trained = [x for x in inputs if x.requires_grad]
    for weight, gradient in zip(trained, step(function, inputs)[1:], strict=True):
        assert weight.ndim < 3 or gradient.stride()[1:] == weight.stride()[1:]


def test_what_is_in_no_group_has_no_gradient(launches):
    a, b, bias = integers(96, 8), integers(3, 8, 16), integers(3, 16)
    offsets = torch.tensor([10, 10, 61], dtype=torch.int32)
    out = grouped_matmul(a, b, offsets, bias=bias)
    out.sum().backward()
    assert not (out[61:].any() or a.grad[61:].any() or b.grad[1].any() or bias.grad[1].any())
    assert bias.grad[:, 0].tolist() == [10, 0, 51]


def test_moe_keeps_only_its_inputs_and_the_preactivation(launches):
    (function, inputs), kept = CALLS["gpt-oss"](), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        out = function(*inputs)
    addresses = {x.data_ptr() for x in inputs}
    assert [x.shape for x in kept if x.data_ptr() not in addresses] == [(T * K, 2 * I)]
    assert not any(map(torch.is_tensor, (*vars(out.grad_fn).values(), *out.grad_fn.options)))
    with torch.no_grad():
        function(*inputs)
    assert ["PREACTIVATION" in key for key in launches] == [True, False]


@main_calls
def test_an_eager_call_skips_the_dispatcher(name, launches):
    function, inputs = CALLS[name]()
    with torch.profiler.profile() as profile:
        step(function, inputs)
    assert launches
    assert not [event.name for event in profile.events() if "gemm_staircase::" in event.name]


@main_calls
@pytest.mark.parametrize("is_compiled", [False, True])
def test_autocast(name, is_compiled, launches):
    function, inputs = CALLS[name](dtype=torch.float32)
    torch.compiler.reset()
    own = torch.compile(function, fullgraph=True, backend="aot_eager") if is_compiled else function
    got = step(torch.autocast("cpu", torch.bfloat16)(own), inputs)
    assert [x.dtype for x in got] == [torch.bfloat16, *[torch.float32] * (len(got) - 1)]
    assert all("A=bf16" in key for key in launches)
    assert ("EXPERT_WEIGHTS=fp32" in launches[0]) == (name in ("moe", "gpt-oss"))
    assert_as_in_fp64(got, function, inputs)


@main_calls
def test_one_graph_serves_every_number_of_tokens(name, launches):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(CALLS[name]()[0], fullgraph=True, backend=counter)
    for tokens in (T, 29):
        function, inputs = CALLS[name](tokens)
        for x in inputs:
            if tokens in x.shape:
                torch._dynamo.mark_dynamic(x, x.shape.index(tokens))
        want, eager_keys = step(function, inputs), launches.copy()
        torch.testing.assert_close(step(compiled, inputs), want, rtol=0, atol=0)
        assert launches == 2 * eager_keys
        launches.clear()
    assert counter.frame_count == 1


@pytest.mark.parametrize("on_our_path", [False, True])
def test_opcheck(on_our_path, request):
    if on_our_path:
        request.getfixturevalue("launches")
    ops, (_, layer_inputs) = torch.ops.gemm_staircase, CALLS["gpt-oss"]()
    for op, arguments in (
        (ops.batched_matmul, CALLS["batched"]()[1]),
        (ops.grouped_matmul, (*CALLS["along M"]()[1], "relu", None)),
        (ops.moe, (*layer_inputs, "gpt_oss", True, None, None, None)),
    ):
        assert set(torch.library.opcheck(op.default, tuple(arguments)).values()) == {"SUCCESS"}


@main_calls
def test_fake_and_meta_tensors_get_the_real_layouts(name, launches):
    function, inputs = CALLS[name]()
    want = step(function, inputs)
    with FakeTensorMode() as mode:
        fake = step(function, [mode.from_tensor(x) for x in inputs])
    meta = step(function, [x.to("meta") for x in inputs])
    layouts = [[(x.shape, x.stride(), x.dtype) for x in own] for own in (want, fake, meta)]
    assert layouts == 3 * layouts[:1]


@pytest.mark.parametrize(
    ("name", "forward"),
    [("batched", 2 * E * T * H * I), ("along K", 2 * T * H * I), ("moe", 6 * T * K * H * I)],
)
def test_flops_are_counted_and_the_ops_are_right_on_the_cpu(name, forward):
    function, inputs = CALLS[name]()
    with FlopCounterMode(display=False) as counter:
        got = step(function, inputs)
    assert counter.get_total_flops() == 3 * forward
    assert_as_in_fp64(got, function, inputs)


@main_calls
def test_second_derivatives(name, launches):
    function, inputs = CALLS[name]()

    def gradient_of_x(x, *others):
        if name in ("moe", "gpt-oss"):  # a router makes the weights depend on x
            others = *others[:3], others[3] * x[:, :K], *others[4:]
        out = function(x, *others)
        return torch.autograd.grad(out, x, out, create_graph=True)[0]

    inputs = [x.detach().abs().requires_grad_() if x.requires_grad else x for x in inputs]
    if name != "batched":
        inputs = [x.float() if x.requires_grad else x for x in inputs]
    assert_as_in_fp64(step(gradient_of_x, inputs), gradient_of_x, inputs)
    assert launches


@main_calls
def test_torch_func_and_forward_mode_get_the_reference(name, launches):
    function, (x, *others) = CALLS[name]()
    others = [other.detach() for other in others]

    def of_x(x):
        return function(x, *others)

    out, pull_back = torch.func.vjp(of_x, x)
    assert_as_in_fp64([out, *pull_back(out.sign())], function, [x, *others])
    assert torch.equal(torch.vmap(of_x)(torch.stack([x, x]))[1], out)
    assert torch.func.jvp(of_x, (x,), (x,))[1].any()
    assert not launches


@main_calls
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_gives_the_same_gradients(name, is_reentrant, launches):
    function, inputs = CALLS[name]()
    want = step(function, inputs)
    out = checkpoint(function, *inputs, use_reentrant=is_reentrant)
    out.backward(out.detach().sign())
    got = [out, *(x.grad for x in inputs if x.requires_grad)]
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_an_exported_program_holds_our_op_and_trains(launches):
    function, inputs = layer()
    module = type("Layer", (torch.nn.Module,), {"forward": lambda _, *x: function(*x)})()
    program = torch.export.export(module, tuple(inputs))
    assert "gemm_staircase.moe.default" in str(program.graph)
    torch.testing.assert_close(step(program.module(), inputs), step(function, inputs))


@pytest.mark.parametrize("on_our_path", [False, True])
def test_a_bad_argument_is_the_same_error_on_every_device(on_our_path, request):
    if on_our_path:
        request.getfixturevalue("launches")
    (x, gate_up, down, ids, weights), (a, b, offsets, _) = layer()[1], CALLS["along M"]()[1]
    for error, message, call in (
        (ValueError, "pass `gate_up.mT`", lambda: moe(x, gate_up.mT, down, ids, weights)),
        (TypeError, "`expert_ids` is float32", lambda: moe(x, gate_up, down, weights, weights)),
        (ValueError, "`offsets` has shape", lambda: grouped_matmul(a, b, offsets[1:])),
        (TypeError, "`offsets` is int64", lambda: grouped_matmul(a, b, offsets.long())),
        (ValueError, "'tanh'", lambda: grouped_matmul(a, b, offsets, activation="tanh")),
        (RuntimeError, "must match the size", lambda: matmul(b[:2].mT, b)),
    ):
        with pytest.raises(error, match=message):
            call()


def test_a_weight_with_no_values_is_an_error():
    (x, gate_up, *others), options = layer()[1], (None, None, None, False, None, None, None)
    with pytest.raises(RuntimeError, match="`gate_up` is on meta"):
        moe(x, gate_up.to("meta"), *others)
    with pytest.raises(RuntimeError, match="`gate_up` is on meta"), torch.no_grad():
        torch.ops.gemm_staircase.moe(x, gate_up.to("meta"), *others, *options)
