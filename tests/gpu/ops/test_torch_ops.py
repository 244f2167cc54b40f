"""`harness.torch` on our kernels. The tests share shapes, so that few kernels are compiled."""

import copy
from functools import partial
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

from transparency import CHECKS


@pytest.fixture
def ours(torch, no_product_is_too_short):
    import harness.torch

    return harness.torch


@pytest.fixture
def inputs(torch):
    """x, weight and bias. Small integers make a right result exact, and N is unaligned."""
    return [
        torch.randint(-1, 2, shape, device="cuda").bfloat16().requires_grad_()
        for shape in ((2, 68, 72), (201, 72), (201,))
    ]


@pytest.fixture
def step(torch):
    def run(function, inputs):
        out = function(*inputs)
        return [out.detach(), *torch.autograd.grad(out, inputs, out.detach().sign())]

    return run


@pytest.fixture
def check(torch, step):
    def compare(got, inputs):
        wide = [x.detach().double().requires_grad_() for x in inputs]
        for mine, want in zip(got, step(torch.nn.functional.linear, wide), strict=True):
            assert torch.equal(mine, want.to(mine.dtype))

    return compare


@pytest.fixture
def launches(torch, monkeypatch, no_product_is_too_short):
    from harness.ops import fused
    from harness.ops.operation import Operation
    from harness.torch import eager, inductor

    noted = []

    def run(operation, *call):
        out = operation.run(*call)
        noted.append(operation)
        return out

    for owner, name in ((eager, "LINEAR"), (eager, "MATMUL"), (inductor, "OPERATION")):
        monkeypatch.setattr(owner, name, SimpleNamespace(run=partial(run, getattr(owner, name))))
    for operation in filter(Operation.__instancecheck__, vars(fused).values()):
        monkeypatch.setattr(operation, "run", partial(run, copy.copy(operation)))
        monkeypatch.setattr(operation, "repeat", lambda *call: None)
    return noted


@pytest.mark.parametrize("name", CHECKS)
def test_accelerate_is_transparent(name, launches):
    CHECKS[name]("cuda", launches)


def test_autocast_holds_one_cast_of_a_weight_and_shares_it(torch, ours, launches):
    layer = ours.accelerate(torch.nn.Linear(2048, 2048, device="cuda"))
    x, cast_bytes = torch.ones(8, 2048, device="cuda").bfloat16().requires_grad_(), 2 * 2048**2
    for value in (1, 2):  # the second block must not find the first one's cast
        layer.weight.data.fill_(value), layer.bias.data.zero_()
        with torch.autocast("cuda", torch.bfloat16):
            results = [torch.nn.functional.linear(x, layer.weight, layer.bias)]
            held = torch.cuda.memory_allocated()
            results += [layer(x) for _ in range(64)]
        assert torch.cuda.memory_allocated() - held < cast_bytes
        assert (torch.stack(results) == 2048 * value).all()
    assert len(launches) == 128
    torch.stack(results).sum().backward()
    assert torch.allclose(layer.weight.grad, torch.tensor(65.0 * 8, device="cuda"), rtol=0.01)


def test_forward_and_backward(ours, inputs, step, check):
    check(step(ours.linear, inputs), inputs)
    check(step(lambda x, w, bias: ours.matmul(x, w.T, bias), inputs), inputs)


def test_autocast_and_fp32(torch, ours, inputs, step, check):
    wide = [x.detach().float().requires_grad_() for x in inputs]
    check(step(torch.ops.gemm_staircase.linear, wide), wide)
    with torch.autocast("cuda", torch.bfloat16):
        got = step(ours.linear, wide)
    assert [x.dtype for x in got] == [torch.bfloat16, *3 * [torch.float32]]
    check(got, wide)


def test_opcheck(torch, ours, inputs):
    x, w, bias = inputs
    torch.library.opcheck(torch.ops.gemm_staircase.linear.default, (x, w, bias))
    b = w.detach().T.requires_grad_()
    torch.library.opcheck(torch.ops.gemm_staircase.matmul.default, (x, b, bias))


def test_a_graph_follows_new_inputs(torch, ours, inputs, step, check):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(ours.linear, inputs)
    with torch.cuda.graph(graph, stream=stream):
        got = step(ours.linear, inputs)
    inputs[0].detach().neg_()
    graph.replay()
    check(got, inputs)


def test_the_registered_op_compiles_whole(torch, ours, inputs, step, check, launches):
    def linear(x, w, bias):
        return torch.ops.gemm_staircase.linear(x, w, bias)

    check(step(torch.compile(linear, fullgraph=True, backend="aot_eager"), inputs), inputs)
    assert len(launches) == 3


def test_inductor_replays_our_kernels_as_a_graph(torch, ours, inputs, launches):
    options = {"compile_threads": 1, "triton.cudagraphs": True}
    compiled = torch.compile(ours.linear, fullgraph=True, options=options)
    with torch.no_grad():
        for _ in range(4):  # it warms up, captures, and then replays
            inputs[0].neg_()
            want = torch.nn.functional.linear(*(x.double() for x in inputs))
            assert torch.equal(compiled(*inputs).double(), want)
    assert 0 < len(launches) < 4


def test_recorded_keys_are_those_looked_up(torch, ours, inputs, monkeypatch, tmp_path):
    from harness.ops import linear
    from harness.storage.shapes import read_shapes

    layer, keys = torch.nn.Linear(72, 201, device="cuda", dtype=torch.bfloat16), set()

    def parse(original, *call):
        request = original(*call)
        keys.add(request.problem.key)
        return request

    monkeypatch.setattr(linear, "parse_one", partial(parse, linear.parse_one))
    monkeypatch.setattr(linear, "prebuild", lambda *_, **__: None)  # which plans for other M
    linear.LINEAR.forget(), linear.MATMUL.forget()
    with ours.record(tmp_path / "shapes.csv"):
        layer(inputs[0]).square().sum().backward()
    assert not keys
    ours.accelerate(layer)(inputs[0]).square().sum().backward()
    assert {shape.problem.key for shape in read_shapes(tmp_path / "shapes.csv").shapes} == keys
    assert len(keys) == 3
