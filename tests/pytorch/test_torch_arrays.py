"""Tensors that are more than a pointer and strides, as far as the CPU shows them."""

import sys
from importlib import util

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from transforms import TRANSFORMS, check_meta, check_transform  # noqa: E402

import harness  # noqa: E402
from harness.ops.operation import is_traced  # noqa: E402
from harness.torch import sharded  # noqa: E402


@pytest.mark.parametrize("way", ["layer", "op"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform_gives_pytorchs_result(name, way):
    check_transform(name, way, "cpu")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", ["weight", "bias"])
def test_a_parameter_on_meta_is_an_error(name, dtype):
    check_meta(name, dtype, "cpu")


def test_what_is_not_plain_memory_is_refused_by_name():
    x = torch.ones(4, 4)
    with pytest.raises(TypeError, match="`x` is a FakeTensor"):
        harness.transpose(torch._subclasses.FakeTensorMode().from_tensor(x))
    with pytest.raises(TypeError, match="`x` is sparse"):
        harness.transpose(x.to_sparse())
    with pytest.raises(TypeError, match=r"`x` is .* `torch\.func` transform"):
        torch.func.vmap(harness.transpose)(x[None])
    dual = torch.autograd.forward_ad
    with dual.dual_level(), pytest.raises(TypeError, match="`x` has a tangent"):
        harness.transpose(dual.make_dual(x, x.clone()))


@pytest.mark.parametrize(
    ("call", "shape", "dtype"),
    [
        (lambda x, w: harness.matmul(x, w.T, alpha=2, activation="relu"), (3, 5), torch.bfloat16),
        (lambda x, w: harness.matmul(x, w.T, out_dtype="fp32"), (3, 5), torch.float32),
        (lambda x, w: harness.matmul(x, w.T, out=torch.empty(3, 5)), (3, 5), torch.float32),
        (lambda x, w: harness.matmul(x, w.T.expand(2, 8, 5)), (2, 3, 5), torch.bfloat16),
        (lambda x, w: harness.grouped_matmul(x, w.T, x[0].int()), (8, 3, 5), torch.bfloat16),
        (
            lambda x, w: harness.moe(x, w[None, :4], w[:2].T[None], x.int(), x),
            (3, 8),
            torch.bfloat16,
        ),
        (lambda x, w: harness.gated_matmul(x, w, w), (3, 5), torch.bfloat16),
        (lambda x, w: harness.bias_add(x, w[0]), (3, 8), torch.bfloat16),
        (lambda x, w: harness.transpose(x), (8, 3), torch.bfloat16),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiling_puts_one_op_in_the_graph(call, shape, dtype, dynamic):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(call, fullgraph=True, backend=backend, dynamic=dynamic)
    with pytest.raises(TypeError, match="not on an NVIDIA GPU"):  # once the graph runs
        compiled(torch.ones(3, 8).bfloat16(), torch.ones(5, 8).bfloat16())
    (node,) = [node for node in graphs[0].nodes if "gemm_staircase" in str(node.target)]
    result = node.meta["example_value"]
    assert (tuple(map(int, result.shape)), result.dtype) == (shape, dtype)


@pytest.mark.parametrize(
    ("ask", "answer"),
    [
        (lambda x: is_traced(), True),
        (sharded.is_pending, False),
        (lambda x: sharded.placements_of(True, x, x, None) is None, True),
    ],
)
def test_compiling_leaves_a_lazy_module_unloaded(ask, answer, tmp_path, monkeypatch):
    """One that imports more as it loads would change `sys.modules` while Dynamo read it."""
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x + ask(x), fullgraph=True, backend="eager")
    (tmp_path / "lazy.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w').close()")
    spec = util.spec_from_file_location("lazy", tmp_path / "lazy.py")
    spec.loader = util.LazyLoader(spec.loader)
    monkeypatch.setitem(sys.modules, "lazy", module := util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert compiled(torch.zeros(1)).item() == answer
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("dynamic", [False, True])
def test_quantize_compiles_to_one_op(dynamic, monkeypatch):
    def into(x, scales):
        scales.fill_(2)
        return (x / 2).to(torch.float8_e4m3fn)

    monkeypatch.setattr("harness.ops.quantize.into", into)
    torch.compiler.reset()
    compiled = torch.compile(harness.quantize, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for block, shape in (((1, 128), (130, 2)), ((128, 128), (2, 2))):
        values, scales = compiled(torch.ones(130, 200), block)
        assert (values.float().unique().item(), scales.shape) == (0.5, shape)
