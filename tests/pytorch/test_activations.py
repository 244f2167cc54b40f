"""An activation is known by its values and slopes, and only if calling it has no other effect."""

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from harness.torch.fusion.activations import activation_of  # noqa: E402


class Leaky(nn.Module):
    slope = 0.0

    def forward(self, x):
        return functional.leaky_relu(x, self.slope)


class Keeping(nn.Module):
    def forward(self, x):
        self.last = x
        return x.relu()


class Shifted(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x) + self.shift


def test_each_form_is_told_from_the_others():
    assert [activation_of(nn.GELU(form)) for form in ("none", "tanh")] == ["gelu_erf", "gelu"]
    assert activation_of(lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2) == "gelu_erf"
    for other in (nn.ReLU6(), nn.PReLU(init=0), nn.Dropout(0), nn.Softmax(-1), functional.mish, 3):
        assert activation_of(other) is None
    assert activation_of(lambda x: x + (x.relu() - x).detach()) is None


def test_a_setting_is_followed():
    module = Shifted()
    for shift, want in ((0, "silu"), (1e-3, None), (torch.zeros(3), None), (0.0, "silu")):
        module.shift = shift
        assert activation_of(module) == want


def test_one_that_keeps_state_or_reads_its_class_is_not_run():
    keeping = Keeping()
    assert activation_of(keeping) is activation_of(Leaky()) is None
    assert not hasattr(keeping, "last")
