"""Tiny models for the tests of fusion under `torch.compile`, and a step that judges them."""

from collections import Counter
from copy import deepcopy

import torch
from torch import nn

WIDTH, INNER = 64, 96


class Block(nn.Module):
    """Each pattern once: three projections, a gated MLP, and a plain one with a last residual."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(WIDTH, n) for n in (WIDTH, 32, 32))
        self.gate, self.up = (nn.Linear(WIDTH, INNER, bias=False) for _ in range(2))
        self.down = nn.Linear(INNER, WIDTH, bias=False)
        self.first, self.second = nn.Linear(WIDTH, INNER), nn.Linear(INNER, WIDTH)

    def forward(self, x):
        x = self.q(x) + torch.cat([self.k(x), self.v(x)], -1)
        x = self.down(nn.functional.silu(self.gate(x)) * self.up(x))
        return x + self.second(nn.functional.gelu(self.first(x)))


def step(model, run, x, autocast=False):
    """The output and every gradient. `run` is the model, compiled or not."""
    x = x.detach().requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
        out = run(x)
    weights = torch.arange(out.numel(), device=x.device).cos().view(out.shape).bfloat16()
    named = {"x": x} | {name: p for name, p in model.named_parameters() if p.requires_grad}
    found = torch.autograd.grad(out, [*named.values()], weights.to(out.dtype), allow_unused=True)
    return {"out": out.detach()} | {
        k: v for k, v in zip(named, found, strict=True) if v is not None
    }


def in_fp32(model, x):
    exact = deepcopy(model).float().cpu()
    return step(exact, exact, x.float().cpu())


def assert_close(got, wanted, share=0.03):
    """A key's bias has no gradient, but for rounding, so the others give the least scale."""
    assert got.keys() == wanted.keys()
    least = torch.stack([x.norm() for x in wanted.values()]).median() / 10
    for name, x in wanted.items():
        assert (got[name].cpu().float() - x).norm() <= share * max(x.norm(), least), name


def ops_called(source):
    """How often Inductor's code calls each op of ours."""
    calls = (line.partition(" = torch.ops.gemm_staircase.")[2] for line in source.splitlines())
    return Counter(call.partition(".")[0] for call in calls if call)
