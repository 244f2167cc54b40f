"""`harness.torch` on the CPU, where everything but the GEMM itself is the same code."""

import copy
import pickle
import re
from collections import Counter

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from harness.storage.shapes import read_shapes  # noqa: E402
from harness.torch import accelerate, linear, matmul, ops, record  # noqa: E402
from harness.torch.layers import every_layer_accelerated  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.usefixtures("launches")


def integers(*shape, dtype=torch.bfloat16):
    return torch.randint(-2, 3, shape).to(dtype).requires_grad_()


def with_gradients(function, *inputs):
    out = function(*inputs).relu_()
    return out, torch.autograd.grad(out.sum(), inputs)


def network():
    return nn.Sequential(nn.Linear(8, 13), nn.ReLU(), nn.Linear(13, 5, bias=False)).bfloat16()


def is_ours(out):
    return "GemmStaircase" in out.grad_fn.name()


def keys_in(path):
    return {shape.problem.key: shape.calls for shape in read_shapes(path).shapes}


class Inherits(nn.Linear):
    pass


class Overrides(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("leading", [(), (3,), (2, 3), (0, 3)])
def test_values_and_gradients_are_pytorchs(leading):
    inputs = integers(*leading, 8), integers(5, 8), integers(5)
    want = with_gradients(nn.functional.linear, *inputs)
    for ours in (linear, lambda x, w, bias: matmul(x, w.T, bias)):
        assert is_ours(ours(*inputs))
        torch.testing.assert_close(with_gradients(ours, *inputs), want, rtol=0, atol=0)


@pytest.mark.parametrize("op", [ops.MATMUL, ops.LINEAR], ids=str)
@pytest.mark.parametrize("with_bias", [False, True])
def test_opcheck_and_second_derivatives(op, with_bias):
    shapes = [(2, 3, 4), (5, 4) if op is ops.LINEAR else (4, 5), (5,)][: 2 + with_bias]
    inputs = tuple(integers(*shape, dtype=torch.float64) for shape in shapes)
    torch.library.opcheck(op, inputs)
    assert torch.autograd.gradcheck(op, inputs)
    assert torch.autograd.gradgradcheck(op, inputs)


def test_what_we_do_not_take_goes_to_pytorch():
    x, w = integers(2, 3, 8), integers(5, 8)
    assert not is_ours(linear(x.float(), w.float()))
    assert not is_ours(linear(x, w, integers(3, 5)))
    assert not is_ours(matmul(x[0, 0], x.mT))
    with pytest.raises(RuntimeError, match="dtype"):
        linear(x, w.half())


def test_autocast():
    x, w, bias = (integers(*shape, dtype=torch.float32) for shape in ((3, 8), (5, 8), (5,)))
    with torch.autocast("cpu", torch.bfloat16):
        assert is_ours(linear(x, w, bias))
        got, want = (with_gradients(f, x, w, bias) for f in (linear, nn.functional.linear))
    torch.testing.assert_close(got, want)


def test_a_model_compiles_whole():
    model = accelerate(network())
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for rows in (3, 4):
        x = integers(2, rows, 8)
        got, want = (torch.autograd.grad(f(x).sum(), x) for f in (compiled, model))
        torch.testing.assert_close(got, want)


def test_accelerate_is_reversible_and_survives_copying():
    model, x = network().append(Inherits(5, 5).bfloat16()), integers(3, 8)
    want, state, text = model(x), copy.deepcopy(model.state_dict()), repr(model)
    accelerate(accelerate(model))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        assert is_ours(twin(x))
        assert repr(twin) == text
        torch.testing.assert_close((twin(x), twin.state_dict()), (want, state))
        accelerate(twin, enabled=False)
        assert (type(twin[0]), type(twin[-1])) == (nn.Linear, Inherits)


def test_a_forward_of_its_own_is_left_alone():
    assert type(accelerate(Overrides(2, 2))) is Overrides


@pytest.mark.parametrize("accelerated", [False, True])
def test_recorded_keys_are_those_looked_up(accelerated, tmp_path, launches, builds):
    model, x = accelerate(network(), accelerated), integers(4, 6, 9)
    forward = nn.Linear.forward
    builds.clear()

    def run():
        for view in (x[..., 1:], x[:, -1:, :8], x.transpose(0, 1)[..., :8]):
            model(view).sum().backward()
            with torch.inference_mode():
                model(view)

    with record(tmp_path / "shapes.csv"):
        run()
    assert nn.Linear.forward is forward
    assert launches == builds == []
    accelerate(model)
    run()
    assert keys_in(tmp_path / "shapes.csv") == Counter(launches)
    assert len(launches) == 24


def test_record_lists_a_registered_op_and_a_checkpoint(tmp_path):
    x, path = integers(2, 3, 8), tmp_path / "shapes.csv"
    with record(path):
        ops.LINEAR(x, integers(5, 8), integers(5)).square().sum().backward()
    assert list(keys_in(path).values()) == [1, 1, 1]
    with record(tmp_path / "other.csv"):
        checkpoint(network(), x, use_reentrant=False).sum().backward()
    assert sum(keys_in(tmp_path / "other.csv").values()) == 7


def test_the_registered_ops_count_their_flops():
    with FlopCounterMode(display=False) as counter:
        ops.LINEAR(integers(2, 3, 8), integers(5, 8)).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 6 * 8 * 5


def test_record_counts_what_it_leaves_out(tmp_path):
    x, path = integers(2, 4, 4), tmp_path / "shapes.csv"
    warning = pytest.warns(UserWarning, match="1 summed over a batch, 1 float32")
    with warning, record(path), torch.inference_mode():
        x[0].addbmm(x, x), x[0].float() @ x[1].float(), x[0] @ x[1]
    assert list(keys_in(path).values()) == [1]


def test_record_keeps_an_earlier_file_that_differs(tmp_path):
    x, path = integers(4, 4), tmp_path / "shapes.csv"
    path.write_text("from a later version")
    with pytest.warns(UserWarning, match=r"is now .*shapes\.1\.csv"), record(path):
        x @ x
    with record(path):
        x @ x
    assert sorted(file.name for file in tmp_path.iterdir()) == ["shapes.1.csv", "shapes.csv"]
    assert (tmp_path / "shapes.1.csv").read_text() == "from a later version"


@pytest.mark.parametrize("stop", [KeyboardInterrupt, ZeroDivisionError])
def test_record_writes_what_ran_before_an_exception(stop, tmp_path):
    x, path = integers(4, 4), tmp_path / "shapes.csv"
    with pytest.raises(stop), record(path):
        x @ x
        raise stop
    assert list(keys_in(path).values()) == [1]


def test_recordings_that_overlap_leave_the_layers_as_they_were():
    forward, (first, second) = nn.Linear.forward, [every_layer_accelerated() for _ in range(2)]
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert is_ours(network()(integers(3, 8)))
    second.__exit__(None, None, None)
    assert nn.Linear.forward is forward


def test_a_saved_model_names_only_what_earlier_ones_do():
    """Users' pickles hold this name, so it must stay."""
    saved = pickle.dumps(accelerate(nn.Linear(2, 2)), protocol=2)
    assert re.findall(rb"harness[\w.]*\n\w+", saved) == [b"harness.torch.switching\nunpickled"]
