"""Batched, grouped and expert products in float64, each with a bound on every element's error.

The inputs are small integers times powers of two. So a first product's sums are exact in fp32, in
any order, and only an activation or a rounding can make an error.
"""

from typing import NamedTuple

import torch
from torch.nn import functional

ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "silu": functional.silu,
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "gelu_erf": functional.gelu,
}
EXACT = (None, "relu")
APPROXIMATION = 1e-5  # of an activation, as a share of its argument: see activation.cuh
SUMMING = 2**-23  # for each term of an fp32 sum, as a share of their magnitudes; wgmma truncates


class Bounded(NamedTuple):
    value: torch.Tensor
    error: torch.Tensor | int = 0  # before the result is rounded

    def rounded(self, dtype):
        if not torch.is_tensor(self.error):
            return Bounded(self.value.to(dtype).double())
        return Bounded(self.value, self.error + half_a_step(self.value.abs() + self.error, dtype))

    def times(self, factor, product, terms):
        """`product` sums that many terms for each element, and `factor` is exact."""
        if not torch.is_tensor(self.error):
            return Bounded(product(self.value, factor))
        error = self.error + SUMMING * terms * self.value.abs()
        return Bounded(product(self.value, factor), product(error, factor.abs()))

    def check(self, got):
        assert got.shape == self.value.shape
        want, bound = self.rounded(got.dtype)
        bad = ~((got.double() - want).abs() <= bound)  # this way round, NaN is bad
        if bad.any():
            first = tuple(bad.nonzero()[0].tolist())
            raise AssertionError(
                f"{int(bad.sum())} of {bad.numel()} are wrong: the first, at {first}, is "
                f"{got.double()[first].item()} for {want[first].item()}"
            )


def half_a_step(magnitude, dtype):
    return torch.finfo(dtype).eps / 2 * magnitude.clamp(min=torch.finfo(dtype).smallest_normal)


def activated(sums, activation):
    error = 0 if activation in EXACT else APPROXIMATION * sums.detach().abs()
    return Bounded(ACTIVATIONS[activation](sums), error)


def wide(x, absent=None):
    return absent if x is None else x.double()


def matmul(
    a, b, *, bias=None, activation=None, c=None, alpha=1, beta=0, scale_a=None, scale_b=None,
    scale_out=None, **_,
):  # fmt: skip
    sums = alpha * (wide(scale_a, 1) * a.double()) @ (wide(scale_b, 1) * b.double())
    value, error = activated(sums + beta * wide(c, 0) + wide(bias, 0), activation)
    return Bounded(value if scale_out is None else value * scale_out, error)


def grouped_matmul(a, b, offsets, *, bias=None, activation=None, scale_a=None, scale_b=None, **_):
    """Every group multiplies all of `a`, with zeros in place of the others' parts."""
    along_m, count = b.ndim == 3, len(offsets)
    places = torch.arange(a.shape[not along_m], device=a.device)
    groups = (places[:, None] >= offsets.cummax(0).values).sum(1)
    own = groups == torch.arange(count, device=a.device)[:, None]
    bias, scale_b = (x[:, None] if x is not None and x.ndim == 2 else x for x in (bias, scale_b))
    terms = {"bias": bias, "scale_a": scale_a, "scale_b": scale_b}
    if along_m:
        sums = matmul(a, b, **terms).value.where(own[:, :, None], 0).sum(0)
    else:
        left, right = a.double().where(own[:, None], 0), b.double().where(own[:, :, None], 0)
        sums = matmul(left, right, **terms).value
    return activated(sums, activation)


def moe(*arrays, **options):
    return Layer(*arrays, **options).output()


class Layer:
    """Each of its activations is `[T,k,width]`, with zeros in a slot that is skipped."""

    def __init__(
        self, x, gate_up, down, expert_ids, weights, *, activation="silu", gate_up_bias=None,
        down_bias=None, interleaved=False, limit=7.0, **_,
    ):  # fmt: skip
        self.dtype, self.activation, self.limit = x.dtype, activation, limit
        self.interleaved = interleaved
        self.chosen = (expert_ids[..., None] == torch.arange(len(down), device=x.device)).double()
        self.first = [wide(t) for t in (x, gate_up, gate_up_bias)]
        self.second = [wide(t) for t in (down, down_bias)]
        self.weights = weights.double().where(self.chosen.any(-1), 0)[..., None]

    def project(self, rows, weight, bias=None):
        rows = rows if rows.ndim == 3 else rows[:, None]
        sums = torch.einsum("tsek,enk->tsn", self.chosen[..., None] * rows[:, :, None], weight)
        return sums if bias is None else sums + self.chosen @ bias

    def gated(self, sums):
        """gpt-oss's is as in transformers' `GptOssExperts`."""
        gate, up = (sums[..., ::2], sums[..., 1::2]) if self.interleaved else sums.chunk(2, -1)
        if self.activation == "gpt_oss":
            gate, up = gate.clamp(max=self.limit), up.clamp(-self.limit, self.limit) + 1
            value = gate * torch.sigmoid(1.702 * gate)
        else:
            value = ACTIVATIONS[self.activation](gate)
        error = 0 if self.activation in EXACT else APPROXIMATION * (gate * up).detach().abs()
        return Bounded(value * up, error)

    def output(self):
        """Without an approximate activation, it is exact: it rounds wherever the kernels do."""
        down, bias = self.second
        hidden = self.gated(self.project(*self.first)).rounded(self.dtype)
        value, error = hidden.times(down, self.project, down.shape[2])
        outputs = Bounded(value if bias is None else value + self.chosen @ bias, error)
        return self._over_slots(outputs, self.weights)

    def gradients(self, grad, sums=None):
        """By the arguments' names. The type must hold the first products, forward and back."""
        (x, gate_up, _), (down, down_bias), grad = self.first, self.second, grad.double()
        incoming, count = self.project(grad, down.mT), self.chosen.sum((0, 1)).max()
        with torch.enable_grad():
            sums = (self.project(*self.first) if sums is None else sums).detach().requires_grad_()
            hidden, error = self.gated(sums)
            (slopes,) = torch.autograd.grad(hidden, sums, self.weights * incoming)
        hidden, slack = Bounded(hidden.detach(), error), 0
        if self.activation not in EXACT:
            slack = (self.weights * incoming).abs() * (1 + sums.detach().abs()).amax(-1, True)
            slack = APPROXIMATION * slack.amax(-1, True)
        grad_sums = Bounded(slopes, slack).rounded(self.dtype)
        weighted = hidden.times(self.weights, torch.mul, 1).rounded(self.dtype)

        def by_expert(left, right):
            return torch.einsum("tsen,tk->enk", self.chosen[..., None] * left[:, :, None], right)

        ones, of_slots = (
            x.new_ones(len(x), 1),
            grad_sums.times(gate_up.mT, self.project, sums.shape[2]),
        )
        value, error = hidden.times(incoming, torch.linalg.vecdot, down.shape[2])
        of_bias = 0 if down_bias is None else (self.chosen @ down_bias * grad[:, None]).sum(-1)
        return {
            "x": self._over_slots(of_slots, ones[..., None]),
            "gate_up": grad_sums.times(x, by_expert, count),
            "down": weighted.times(grad, lambda *pair: by_expert(*pair).mT, count),
            "weights": Bounded(value + of_bias, error),
            "gate_up_bias": grad_sums.times(ones, lambda *pair: by_expert(*pair)[..., 0], count),
            "down_bias": Bounded(by_expert(self.weights, grad)[:, 0]),
        }

    def _over_slots(self, rows, factors):
        top_k = rows.value.shape[1]
        return rows.rounded(self.dtype).times(factors, lambda x, y: (x * y).sum(1), top_k)
