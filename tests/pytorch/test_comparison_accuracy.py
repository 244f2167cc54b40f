"""The verdict on an accelerated model's results, with faults planted on that side alone."""

import pytest

torch = pytest.importorskip("torch")

from harness.comparison.accuracy import accuracy  # noqa: E402
from harness.comparison.steps import training  # noqa: E402
from harness.comparison.workload import SIDES, Workload  # noqa: E402
from harness.torch.switching import is_accelerated  # noqa: E402


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return torch.nn.Linear(64, 64, dtype=torch.bfloat16)


@pytest.fixture
def x(layer):
    return torch.randn(256, 64, dtype=torch.bfloat16)


def judge(workload):
    return accuracy(workload, dict.fromkeys(SIDES, workload.step))


def inference(layer, x, finish):
    return Workload("", layer, lambda: ([finish(layer(x)).detach()], []), inputs=[x])


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (lambda y: y, "ok"),
        (lambda y: y * 1.02, "wrong"),
        (lambda y: y.index_fill(0, torch.tensor(255), 0), "wrong"),
        (lambda y: y.index_fill(0, torch.tensor(255), torch.nan), "wrong"),
    ],
    ids=["none", "2% too large", "one row lost", "not finite"],
)
def test_outputs_are_held_to_pytorchs_own_error(layer, x, fault, status):
    row = judge(inference(layer, x, lambda y: fault(y) if is_accelerated(layer) else y))
    assert row["status"] == status
    assert 5e-4 < row["error"]["outputs"]["before"] < 4e-3


def test_a_wrong_gradient_shows_behind_a_right_output(layer, x):
    def forward():
        y = layer(x.float())
        if is_accelerated(layer):
            y.register_hook(lambda gradient: gradient * 1.1)
        return y.float().square().mean(), y

    row = judge(training("", layer.float(), forward))
    assert row["status"] == "wrong" and "gradients" in row["detail"]
    assert row["error"]["outputs"]["before"] == row["error"]["outputs"]["after"] > 5e-4


def test_a_tie_between_experts_that_falls_the_other_way_is_no_fault(layer, x):
    def routed(y):
        scores = torch.ones_like(y[:, :2])
        scores[:, int(is_accelerated(layer))] += 2**-7
        return y.gather(1, scores.topk(1).indices) * torch.topk(scores, 1).values

    assert judge(inference(layer, x, routed))["error"]["outputs"]["after"] < 0.02
    assert torch.tensor([1, 2]).topk(1).indices == 1


def test_nothing_is_called_right_where_pytorch_itself_overflows(layer, x):
    row = judge(inference(layer, x, lambda y: y if y.dtype == torch.float32 else y * torch.inf))
    assert row["status"] == "failed" and "cannot be checked" in row["detail"]


def test_the_fp32_run_allows_no_tf32_and_leaves_all_as_it_was(layer, x, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    seen, addresses = [], (layer.weight.data_ptr(), x.data_ptr())

    def note(y):
        seen.append((y.dtype, torch.backends.cudnn.allow_tf32))
        return y

    judge(inference(layer, x, note))
    assert seen == [(torch.float32, False), (torch.bfloat16, True), (torch.bfloat16, True)]
    assert (layer.weight.data_ptr(), x.data_ptr()) == addresses
