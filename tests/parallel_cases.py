"""A small model under each of PyTorch's parallelisms, as one of two ranks runs it.

Each case trains an accelerated copy and a plain one, wrapped alike. The values are small integers,
so the two must agree exactly.
"""

import warnings
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._composable import replicate
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from harness.torch import accelerate, coverage

WIDTH, BATCH, TOKENS = 256, 2, 8
HALF, ROWS = WIDTH // 2, BATCH * TOKENS
WHOLE, SPLIT = [(WIDTH, WIDTH)] * 2, [(HALF, WIDTH), (WIDTH, HALF)]  # the weights on one rank
LAUNCHES = []  # M, N, K and whether it is batch-invariant


def integers(seed, *shape, density=1.0):
    generator = torch.Generator().manual_seed(seed)
    is_kept = torch.rand(shape, generator=generator) < density
    return (torch.randint(-1, 2, shape, generator=generator) * is_kept).bfloat16()


def network(mesh, layers=2):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
    model.extend(nn.Linear(WIDTH, WIDTH) for _ in range(layers - 2))
    for seed, parameter in enumerate(model.bfloat16().parameters()):
        density = 1 / 64 if parameter.ndim == 2 else 1
        parameter.data.copy_(integers(seed, *parameter.shape, density=density))
    return model.to(mesh.device_type)


def ddp(model, mesh):
    return nn.parallel.DistributedDataParallel(model)


def replicated(model, mesh):
    return replicate(model)


def fsdp(model, mesh):
    fully_shard(model[0], mesh=mesh)  # whose class is then FSDP's; the other layer is the root's
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh, outside=None):
    plan = {
        "0": ColwiseParallel(input_layouts=outside),
        "2": RowwiseParallel(output_layouts=outside),
    }
    return parallelize_module(model, mesh, plan, src_data_rank=None)


def sharded_sequence(model, mesh):
    """Every rank has the whole weights, as DTensors, and its own tokens."""

    def shard(module, inputs, mesh):
        axis = int(torch.__version__ >= "2.13")  # before, its own layer takes only a sharded batch
        return (DTensor.from_local(inputs[0], mesh, [Shard(axis)]),)

    for layer in model:
        for name, own in list(layer.named_parameters()):
            setattr(layer, name, nn.Parameter(DTensor.from_local(own.data, mesh, [Replicate()])))
    return distribute_module(model, mesh, None, shard, lambda _, out, mesh: out.to_local())


def step(model, mesh, tokens=TOKENS, is_own_input=True):
    """The output and the gradients, with a DTensor as its placements and its shard."""
    seed = 100 + is_own_input * dist.get_rank()
    x, grad = (integers(seed + i, BATCH, tokens, WIDTH).to(mesh.device_type) for i in (0, 2))
    model.zero_grad()
    LAUNCHES.clear()
    out = model(x.requires_grad_()) * 1
    out.backward(grad)
    return [
        (str(t.placements), t.shape, t.to_local().tolist()) if type(t) is DTensor else t.tolist()
        for t in (out.detach(), x.grad + 0, *(p.grad for p in model.parameters()))
    ]


def products(weights, is_invariant):
    """Each layer's own, its input's gradient and its weight's."""
    each = (
        [(ROWS, n, k, is_invariant), (ROWS, k, n, is_invariant), (n, k, ROWS, False)]
        for n, k in weights
    )
    return sorted(product for three in each for product in three)


def agrees(wrap, weights, mesh, layers=2, batch_invariant=False, compiled=False, **inputs):
    switch = partial(accelerate, fuse=False, batch_invariant=batch_invariant)
    new = partial(network, mesh, layers)
    plain = wrap(new(), mesh)
    want, classes = step(plain, mesh, **inputs), [type(m).__name__ for m in plain.modules()]
    assert not LAUNCHES
    for ours in (wrap(switch(new()), mesh), switch(wrap(new(), mesh))):
        run = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
        for is_on in (True, False, True)[: 1 if compiled else 3]:
            switch(ours, is_on)
            assert step(run, mesh, **inputs) == want
            assert sorted(LAUNCHES) == products(weights * is_on, batch_invariant), LAUNCHES
            assert [type(m).__name__ for m in ours.modules()] == classes


def fsdp_keeps_its_class_on_top(mesh):
    for model in (accelerate(fsdp(network(mesh), mesh)), fsdp(accelerate(network(mesh)), mesh)):
        assert type(model[0]).__mro__[1] is FSDPModule
        assert type(accelerate(model, False)[0]).__bases__ == (FSDPModule, nn.Linear)


def coverage_sees_the_shards(mesh):
    model = accelerate(tensor_parallel(network(mesh), mesh), fuse=False)
    verdicts = coverage(model, partial(step, model, mesh, is_own_input=False))
    assert verdicts == coverage(model) == dict.fromkeys("02", "reached"), verdicts


def uneven_shards(mesh):
    results = []
    for is_on in (False, True):
        model = nn.Sequential(nn.Linear(8, 13), nn.ReLU(), nn.Linear(13, 8)).bfloat16()
        for seed, parameter in enumerate(model.parameters()):
            parameter.data.copy_(integers(seed, *parameter.shape))
        plan = {"0": ColwiseParallel(use_local_output=False), "2": RowwiseParallel()}
        accelerate(parallelize_module(model, mesh, plan), is_on, fuse=False)
        LAUNCHES.clear()
        (out := model(integers(9, 3, 8))).sum().backward()
        results.append([out.tolist(), *(p.grad.full_tensor().tolist() for p in model.parameters())])
    assert results[0] == results[1]
    assert (3, 7 - dist.get_rank(), 8, False) in LAUNCHES


def other_placements_stay_with_pytorch(mesh):
    """The input's K is cut and the weight's is not, so PyTorch must first communicate."""
    x, weight = integers(0, 4, 8), integers(1, 8, 16)
    layer = accelerate(nn.Linear(16, 8, bias=False), batch_invariant=True)
    layer.weight = nn.Parameter(DTensor.from_local(weight, mesh, [Replicate()]))
    LAUNCHES.clear()
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        out = layer(DTensor.from_local(x, mesh, [Shard(1)]))
    assert torch.equal(out.full_tensor(), x.repeat(1, 2) @ weight.T)
    assert not LAUNCHES
    assert any("not batch-invariant" in str(warning.message) for warning in heard)


_tensor_parallel = partial(agrees, tensor_parallel, SPLIT, is_own_input=False)
ON_ANY_DEVICE = {
    "DDP": partial(agrees, ddp, WHOLE),
    "fully_shard": partial(agrees, fsdp, WHOLE),
    "tensor parallel": _tensor_parallel,
    "tensor parallel, batch-invariant": partial(_tensor_parallel, batch_invariant=True),
    "sequence parallel": partial(
        agrees, partial(tensor_parallel, outside=Shard(1)), SPLIT, tokens=TOKENS // 2
    ),
    "a plain layer on a collective's result": partial(
        agrees, tensor_parallel, [*SPLIT, WHOLE[0]], layers=3, is_own_input=False
    ),
}
CASES = ON_ANY_DEVICE | {
    "a sharded sequence, with whole weights": partial(agrees, sharded_sequence, WHOLE),
    "replicate": partial(agrees, replicated, WHOLE),
    "compiled and batch-invariant": partial(_tensor_parallel, batch_invariant=True, compiled=True),
    "fully_shard keeps its class on top": fsdp_keeps_its_class_on_top,
    "coverage": coverage_sees_the_shards,
    "uneven shards": uneven_shards,
    "other placements": other_placements_stay_with_pytorch,
}
