"""Blocks that must fuse, and blocks that only look as if they might. For the CPU and the GPU."""

import copy

import torch
from torch import nn
from torch.nn import functional

from harness.torch import accelerate

WIDTH, HIDDEN = 128, 256
SEEN = []


class Block(nn.Module):
    """`launches` are those of its forward pass, and `fused` the layers that share in a fusion."""

    launches, fused = 0, ""

    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, HIDDEN), nn.Linear(WIDTH, HIDDEN)
        self.both, self.down = nn.Linear(WIDTH, 2 * HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.q, self.k, self.v = (nn.Linear(WIDTH, n, bias=False) for n in (WIDTH, 64, 64))
        self.act, self.drop, self.p = nn.SiLU(), nn.Dropout(0.5), 0.5


class Gated(Block):
    launches, fused = 2, "gate up down"

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


class GatedInSteps(Gated):
    def forward(self, x):
        linear = self.up(x)
        hidden = functional.gelu(self.gate(x), approximate="tanh")
        hidden = linear * hidden
        out = self.drop(self.down(hidden))
        return x + out


class Joined(Block):
    launches, fused = 2, "both down"

    def forward(self, x):
        up, gate = self.both(x).chunk(2, dim=-1)
        return self.down(up * self.act(gate))


class Erf(Block):
    launches, fused = 2, "gate down"

    def forward(self, x):
        hidden = functional.gelu(self.gate(x.flip(0)))
        hidden = functional.dropout(hidden, p=self.p, training=self.training)
        return torch.tanh(self.down(hidden) + x)


class Relu(Erf):
    def forward(self, x):
        return self.down(torch.relu(self.gate(x)))


class OnlyActivated(Block):
    launches, fused = 1, "gate"

    def forward(self, x):
        return self.act(self.gate(x)).mul_(2)


class Attention(Block):
    launches, fused = 2, "q k v"

    def forward(self, x, *, scale=1):
        q = self.q(x).view(-1, 64).view(x.shape)  # a slice of one wide result could not be
        k, v = self.k(x), self.v(x)
        mixed = torch.cat([q, k * scale, v], -1)
        return self.down(mixed), None


class Layer(nn.Module):
    launches, fused = 4, "a.q a.k a.v a.down m.gate m.up m.down"

    def __init__(self):
        super().__init__()
        self.a, self.m, self.drop = Attention(), Gated(), nn.Dropout(0.5)

    def forward(self, x):
        residual = x
        x, _ = self.a(x, scale=2)
        x = self.drop(x) + residual
        return x + self.m(x / 2)


class Adapter(Block):
    launches, fused = 3, "last"

    def __init__(self):
        super().__init__()
        self.last = nn.Linear(64, WIDTH, bias=False)

    def forward(self, x):
        result = self.q(x)
        for layer, scaling in [(self.last, 0.5)]:
            result = result + layer(self.k(x)) * scaling
        return result


class SumsReadAgain(Block):
    launches, fused = 2, "down"

    def forward(self, x):
        sums = self.gate(x)
        return x + self.down(self.act(sums)), sums


class ResidualIsTheSums(Block):
    launches, fused = 2, "q"

    def forward(self, x):
        sums = self.down(x.repeat(1, 1, 2))
        return sums + self.q(self.act(sums))


class SumsReadNextTime(Block):
    launches = 2

    def forward(self, x):
        sums = 0
        for _ in range(2):
            earlier = sums
            sums = self.gate(x)
            out = self.act(sums)
        return out + earlier


class InputChanged(Block):
    launches = 2

    def forward(self, x):
        x = x.clone()
        k = self.k(x).detach()
        x.mul_(2)
        return k * self.v(x)


class InputChangedThroughAnAlias(Block):
    launches = 2

    def forward(self, x):
        alias = x = x.detach().clone()
        first = alias.add_(self.q(x).detach())[..., :64]
        return first * self.v(x)


class NamesItsClass(Gated):
    launches, fused = 4, "q"

    def forward(self, x):
        return functional.relu(self.q(super(NamesItsClass, self).forward(x)))  # noqa: UP008


class ScaledInPlace(Block):
    launches, fused = 1, "k v"

    def forward(self, x):
        k, v = self.k(x), self.v(x)
        k *= 2
        return k * v


class TwoHeads(Block):
    launches = 1

    def forward(self, x):
        k, v = self.k(x), self.v(x)
        return k.tanh(), v


class InputReplaced(Block):
    launches = 2

    def forward(self, x):
        x = self.q(x)
        return self.k(x)


class OtherInputs(Block):
    launches, fused = 2, "gate"

    def forward(self, x):
        y = -x
        return self.act(self.gate(x)) * self.up(y)


def nearly_silu(x):
    return functional.silu(x).clamp(max=100)


def noting_silu(x):
    SEEN.append(x.shape)
    return functional.silu(x)


class NoActivation(Block):
    launches = 2

    def forward(self, x):
        first = nearly_silu(self.gate(x))
        x = -x
        return first + noting_silu(self.up(x))


BLOCKS = [
    Gated, GatedInSteps, Joined, Erf, Relu, OnlyActivated, Attention, Layer, Adapter, SumsReadAgain,
    ResidualIsTheSums, SumsReadNextTime, InputChanged, InputReplaced, OtherInputs, NoActivation,
    InputChangedThroughAnAlias, NamesItsClass, ScaledInPlace, TwoHeads,
]  # fmt: skip


def trio(kind, device, dtype=torch.bfloat16, **options):
    """Ours, PyTorch's, the same in float64, and an input."""
    torch.manual_seed(0)
    theirs = kind().eval().to(device, dtype)
    x = torch.randn(3, 13, WIDTH, device=device, dtype=dtype, requires_grad=True)
    return accelerate(copy.deepcopy(theirs), **options), theirs, copy.deepcopy(theirs).double(), x


def tensors(result):
    return [x for x in (result if isinstance(result, tuple) else [result]) if x is not None]


def step(model, x, forward=None):
    """The outputs, and then every gradient that there is."""
    outputs = tensors((forward or model)(x))
    loss = sum(
        (y * torch.arange(y.numel(), device=y.device).view(y.shape).cos()).sum() for y in outputs
    )
    wanted = [t for t in (x, *model.parameters()) if t.requires_grad]
    return [*outputs, *torch.autograd.grad(loss, wanted, allow_unused=True)]


def assert_as_close(ours, theirs, exact):
    """Each is about as near the exact result as PyTorch's is, or nearer."""
    for got, usual, want in zip(ours, theirs, exact, strict=True):
        assert (got is None) == (usual is None)
        if got is not None:
            assert (got.dtype, got.shape, got.stride()) == (
                usual.dtype,
                usual.shape,
                usual.stride(),
            )
            assert (got - want).norm() <= 1.3 * (usual - want).norm() + 1e-3 * want.norm()
