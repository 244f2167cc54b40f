"""`harness.matmul` and `harness.gated_matmul`, as a PyTorch user calls them."""

import threading

import pytest

import harness

both_backends = pytest.mark.parametrize("backend", ["custom", "cublas"])


@pytest.fixture
def integers(torch):
    """Small ones, so that a right result is exact."""
    return lambda *shape, dtype=torch.bfloat16: torch.randint(-3, 4, shape, device="cuda").to(dtype)


def exact(a, b):
    return (a.double() @ b.double()).to(a.dtype)


@both_backends
def test_returns_a_tensor_and_says_its_route(backend, torch, integers):
    x, w = integers(40, 136), integers(264, 136)
    assert torch.equal(harness.matmul(x, w.T, backend=backend), exact(x, w.T))
    wide = harness.matmul(x, w.T, out_dtype=torch.float32, backend=backend)
    assert torch.equal(wide, x.float() @ w.float().T)
    assert harness.route(x, w.T, backend=backend).backend == backend


@both_backends
@pytest.mark.parametrize("k", [4096, 64], ids=["split", "whole"])
def test_the_sum_is_rounded_once(backend, k, torch):
    """257 is no bf16 number, so rounding before the bias would give 0. One step cannot be split."""
    a = torch.ones(16, k, dtype=torch.bfloat16, device="cuda")
    w = torch.zeros(128, k, dtype=torch.bfloat16, device="cuda")
    w[:, :: max(k // 256, 1)] = max(256 // k, 1)
    w[:, 0] += 1
    for dtype in (torch.bfloat16, torch.float32):
        for activation in (None, "relu"):
            bias = torch.full((128,), -256, dtype=dtype, device="cuda")
            assert (
                harness.matmul(a, w.T, bias=bias, activation=activation, backend=backend) == 1
            ).all()


@both_backends
def test_sums_are_kept_in_fp32(backend, torch):
    a = torch.full((16, 1024), 256, dtype=torch.float16, device="cuda")
    w = torch.cat([a[:, :512], -a[:, :512]], dim=1).repeat(8, 1)
    assert (harness.matmul(a, w.T, backend=backend) == 0).all()


@both_backends
@pytest.mark.parametrize("bias_dtype", ["float16", "float32"])
@pytest.mark.parametrize(("activation", "want"), [("gelu", -0.00364), ("gelu_erf", -0.00405)])
def test_each_gelu_is_its_own_form(backend, bias_dtype, activation, want, torch):
    zeros = torch.zeros(64, 64, dtype=torch.float16, device="cuda")
    bias = torch.full((64,), -3, dtype=getattr(torch, bias_dtype), device="cuda")
    got = harness.matmul(zeros, zeros, bias=bias, activation=activation, backend=backend)
    assert got[5, 7].item() == pytest.approx(want, abs=1e-5)


def test_the_route_says_when_cublas_does_not_fuse(torch, integers):
    a, bias = integers(64, 64, dtype=torch.float16), integers(64, dtype=torch.float16)
    fused = harness.route(a, a, bias=bias, activation="gelu", backend="cublas")
    wide = harness.route(a, a, bias=bias.float(), backend="cublas")
    silu = harness.route(a, a, activation="silu", backend="cublas")
    assert [route.name for route in (fused, wide, silu)] == [
        "cublaslt",
        "cublaslt + bias kernel",
        "cublaslt + activation kernel",
    ]
    assert "BIAS in fp32" in wide.reason
    assert "no silu epilogue" in silu.reason


@both_backends
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "gelu_erf", "silu"])
def test_nan_and_infinity_propagate(backend, activation, torch, integers):
    a, b = integers(64, 64), integers(64, 64).abs() + 1
    a[1, 3], a[2, 3], a[3, 3] = torch.nan, torch.inf, -torch.inf
    functions = torch.nn.functional
    apply = {
        "relu": torch.relu,
        "silu": functions.silu,
        "gelu_erf": functions.gelu,
        "gelu": lambda x: functions.gelu(x, approximate="tanh"),
    }
    want = apply.get(activation, lambda x: x)(a.float() @ b.float()).bfloat16()
    got = harness.matmul(a, b, activation=activation, backend=backend)
    torch.testing.assert_close(got[1:4], want[1:4], equal_nan=True)
    assert got[4:].isfinite().all()


@both_backends
def test_beta(backend, torch, integers):
    a, b, c = integers(300, 64), integers(64, 520), integers(300, 520)
    ignored = torch.full_like(c, torch.nan)
    assert torch.equal(harness.matmul(a, b, c=ignored, beta=0, backend=backend), exact(a, b))
    want = (2 * (a.double() @ b.double()) + 0.5 * c).bfloat16()
    assert harness.matmul(a, b, c=c, out=c, alpha=2, beta=0.5, backend=backend) is c
    assert torch.equal(c, want)


@both_backends
def test_fp8_with_scales(backend, torch, integers):
    a, w = (integers(rows, 256, dtype=torch.float8_e4m3fn) for rows in (48, 64))
    product, half = a.float() @ w.float().T, torch.tensor(0.5, device="cuda")
    got = harness.matmul(a, w.T, scale_a=half, scale_b=half, backend=backend)
    assert torch.equal(got, (product / 4).bfloat16())
    by_row, by_column = 2 ** integers(48, 1).float(), 2 ** integers(1, 64).float()
    got = harness.matmul(
        a, w.T, scale_a=by_row, scale_b=by_column, out_dtype="fp32", backend=backend
    )
    assert torch.equal(got, product * by_row * by_column)
    assert "repack B" in harness.route(a, w.T.contiguous(), backend=backend).name


@both_backends
@pytest.mark.parametrize(("name", "largest"), [("e4m3", 448), ("e5m2", 57344)])
def test_an_fp8_output_is_scaled_and_saturates(backend, name, largest, torch):
    a, b = (torch.ones(shape, device="cuda").bfloat16() for shape in ((70, 96), (96, 144)))
    a[1], a[2, 0], a[3, 0] = -1, torch.nan, torch.inf
    scale, graph = torch.tensor(1 / 8, device="cuda"), torch.cuda.CUDAGraph()
    harness.matmul(a, b, out_dtype=name, scale_out=scale, backend=backend)
    with torch.cuda.graph(graph):
        out = harness.matmul(a, b, out_dtype=name, scale_out=scale, backend=backend)
    for factor, value in ((1 / 8, 12), (8, min(768, largest)), (1024, largest)):
        scale.fill_(factor)
        graph.replay()
        want = torch.full((70, 144), float(value), device="cuda")
        want[1], want[2], want[3] = -value, torch.nan, largest
        torch.testing.assert_close(out.float(), want, rtol=0, atol=0, equal_nan=True)


@both_backends
def test_gated_matmul(backend, torch):
    x, gate, up = (torch.randn(rows, 256, device="cuda").bfloat16() for rows in (300, 520, 520))
    want = torch.nn.functional.silu(x.double() @ gate.double().T) * (x.double() @ up.double().T)
    got = harness.gated_matmul(x, gate, up, backend=backend)
    torch.testing.assert_close(got.double(), want, rtol=2**-8, atol=1e-2)


@both_backends
def test_no_stale_tensor_map(backend, torch, integers):
    for _ in range(3):  # the same shape on new arrays, with the old ones still alive
        a, b = integers(136, 192), integers(192, 264)
        assert torch.equal(harness.matmul(a, b, backend=backend), exact(a, b))
    views = [(a[:, :128], b[:128]), (a.view(-1)[: 136 * 128].view(136, 128), b[:128])]
    for x, y in views:  # the same pointers with a new K, then a new pitch
        assert torch.equal(harness.matmul(x, y, backend=backend), exact(x, y))
    x, y = (v.view(torch.float16).copy_(v.clone()) for v in (a, b))
    assert torch.equal(harness.matmul(x, y, backend=backend), exact(x, y))


@both_backends
@pytest.mark.parametrize("k", [128, 16384, 1001], ids=["plain", "split", "repacked"])
def test_graphs_and_two_streams(backend, k, torch, integers):
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    inputs = [(integers(128, k), integers(k, 128)) for _ in streams]
    torch.cuda.synchronize()
    results = [[], []]
    for _ in range(100):
        for stream, (a, b), own in zip(streams, inputs, results, strict=True):
            with torch.cuda.stream(stream):
                own.append(harness.matmul(a, b, backend=backend))
    torch.cuda.synchronize()
    for (a, b), own in zip(inputs, results, strict=True):
        assert (torch.stack(own) == exact(a, b)).all()
    graphs, outputs = [torch.cuda.CUDAGraph() for _ in streams], []
    for graph, stream, (a, b) in zip(graphs, streams, inputs, strict=True):
        with torch.cuda.graph(graph, stream=stream):
            outputs.append(harness.matmul(a, b, backend=backend))
        a.copy_(integers(128, k))
    torch.cuda.synchronize()
    for graph, stream in 10 * list(zip(graphs, streams, strict=True)):
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    assert all(torch.equal(out, exact(a, b)) for out, (a, b) in zip(outputs, inputs, strict=True))


@both_backends
def test_a_first_call_from_a_thread_and_from_backward(backend, torch, integers):
    a, b, results = integers(72, 88), integers(88, 104), []
    thread = threading.Thread(target=lambda: results.append(harness.matmul(a, b, backend=backend)))
    thread.start()
    thread.join()
    leaf = integers(104, 72).requires_grad_()
    leaf.register_hook(lambda grad: results.append(harness.matmul(b, grad * leaf, backend=backend)))
    leaf.sum().backward()
    assert torch.equal(results[0], exact(a, b))
    assert torch.equal(results[1], exact(b, leaf))


def test_cupy_with_a_workspace_in_a_graph():
    cupy, np = pytest.importorskip("cupy"), pytest.importorskip("numpy")
    host = np.random.default_rng(0).integers(-3, 4, (2, 65, 99)).astype(np.float16)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a, w = cupy.asarray(host[0]), cupy.asarray(host[1])
        out = harness.matmul(a, w.T, backend="custom")
        np.testing.assert_array_equal(out.get(), host[0] @ host[1].T)
        stream.begin_capture()
        harness.matmul(a, w.T, out=out, backend="custom")
        graph = stream.end_capture()
        a.set(host[1])
        graph.launch(stream)
        np.testing.assert_array_equal(out.get(), host[1] @ host[1].T)


def test_bad_arguments_are_named(torch, integers):
    a, line = integers(8, 8), integers(8)
    for error, text, arguments in [
        (ValueError, "`b` has shape", {"b": integers(7, 8)}),
        (ValueError, "`a` has shape", {"a": line}),
        (TypeError, "`b` is float16", {"b": a.half()}),
        (TypeError, "`b` is not on an NVIDIA GPU", {"b": a.cpu()}),
        (TypeError, "`bias` is not on an NVIDIA GPU", {"bias": line.cpu()}),
        (TypeError, "`out` is of type list", {"out": []}),
        (ValueError, "`out` overlaps `a`", {"out": a, "b": a.clone()}),
        (ValueError, "`out` has shape", {"out": integers(8, 9)}),
        (ValueError, "`bias` has shape", {"bias": line[:7]}),
        (TypeError, "`scale_a` is bfloat16", {"scale_a": line}),
        (ValueError, "`scale_b` has shape", {"scale_b": line.float()[:3]}),
        (ValueError, "activation 'swish'", {"activation": "swish"}),
        (ValueError, "do not take fp32", {"a": a.float(), "b": a.float(), "backend": "custom"}),
    ]:
        with pytest.raises(error, match=text):
            harness.matmul(**{"a": a, "b": a} | arguments)
