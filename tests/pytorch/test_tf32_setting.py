"""fp32 layers reach our kernels only as tf32, and only where PyTorch's own setting allows it."""

import copy
from collections import Counter

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from twin_calls import integers, step  # noqa: E402

from harness.storage.shapes import read_shapes  # noqa: E402
from harness.torch import accelerate, coverage, eager, linear, matmul, record  # noqa: E402

nn, backends = torch.nn, torch.backends
SWITCHES = {
    "fp32_precision": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "for every backend": lambda: setattr(backends, "fp32_precision", "tf32"),
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "set_float32_matmul_precision": lambda: torch.set_float32_matmul_precision("high"),
}
allow = SWITCHES["allow_tf32"]


@pytest.fixture(autouse=True)
def restored():
    yield
    torch.set_float32_matmul_precision("highest")
    for owner in (backends, backends.cuda.matmul, backends.mkldnn.matmul):
        owner.fp32_precision = "none"


def model_and_input():
    return accelerate(nn.Sequential(nn.Linear(8, 16))), integers(2, 3, 8, dtype=torch.float32)


@pytest.mark.parametrize("switch", SWITCHES)
def test_each_switch_lets_inference_reach_us(switch, launches, monkeypatch):
    monkeypatch.setattr(eager, "FLOPS_THAT_HIDE_PYTHON", 1e11)
    model, x = model_and_input()
    with torch.no_grad():
        want = model(x)
        assert not launches
        assert coverage(model) == {"0": "fp32 outside autocast, and tf32 is not allowed"}
        SWITCHES[switch]()
        torch.testing.assert_close(model(x), want)
        assert ["tf32" in key for key in launches] == [True]
        assert coverage(model) == coverage(model, lambda: model(x)) == {"0": "reached"}


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_the_backward_pass_is_pytorchs(is_checkpointed, launches):
    inputs = [integers(*shape, dtype=torch.float32) for shape in ((2, 3, 8), (16, 8), (16,))]
    want = step(nn.functional.linear, inputs)
    allow()
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x)
    with hooks if is_checkpointed else torch.enable_grad():
        torch.testing.assert_close(step(linear, inputs), want)
    assert len(launches) == 1


def test_a_layout_that_needs_a_transposing_copy_is_left_to_pytorch(launches):
    allow()
    model, x = model_and_input()
    model[0].weight.data = model[0].weight.data.T.contiguous().T
    assert coverage(model, lambda: model(x)) == {"0": "tf32, but K is not contiguous"}
    matmul(x[0], torch.ones(8, 4)), linear(x[0].T, torch.ones(4, 3))
    assert not launches


def test_recorded_keys_are_those_looked_up(tmp_path, launches):
    allow()
    model, x = model_and_input()
    with record(tmp_path / "shapes.csv"):
        model(x)
    model(x)
    shapes = read_shapes(tmp_path / "shapes.csv").shapes
    assert {shape.problem.key: shape.calls for shape in shapes} == Counter(launches) != {}


def test_compiled_code_follows_the_setting(launches):
    model, x = model_and_input()
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, options={"compile_threads": 1})
    with torch.no_grad():
        want = accelerate(copy.deepcopy(model), enabled=False)(x)
        for is_allowed in (False, True, False):
            backends.cuda.matmul.allow_tf32 = is_allowed
            torch.testing.assert_close(compiled(x), want)
            assert len(launches) == is_allowed
            launches.clear()
