"""What must be the same with `accelerate` as without it, on the CPU and on the GPU.

Each check takes a device, and the list to which every launch is added.
"""

import copy
import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.overrides import BaseTorchFunctionMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

from harness.torch import accelerate, coverage

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def integers(device, *shape, dtype=torch.bfloat16):
    """Small ones make every right result exact."""
    return torch.randint(-1, 2, shape, device=device).to(dtype).requires_grad_()


def twins(device, dtype=torch.bfloat16):
    """Ours, PyTorch's and an input."""
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8, bias=False))
    for parameter in model.to(device, dtype).parameters():
        parameter.data = integers(device, *parameter.shape, dtype=dtype).data
    return accelerate(copy.deepcopy(model)), model, integers(device, 2, 3, 8, dtype=dtype)


def step(model, x, forward=None):
    out = (forward or model)(x)
    return out, torch.autograd.grad(out, [x, *model.parameters()], out.detach().sign())


def same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def is_reached(layer, x, launches):
    launches.clear()
    layer(x)
    return bool(launches)


@check
def a_step_is_all_ours_and_gives_the_same(device, launches):
    ours, theirs, x = twins(device)
    for view in (x, x[0], x[0, 0], x.transpose(0, 1), x[:, -1:]):
        launches.clear()
        same(step(ours, view), step(theirs, view))
        assert len(launches) == 6
    same(step(ours, x[:0]), step(theirs, x[:0]))


@check
def second_derivatives_and_hooks_under_anomaly_mode(device, launches):
    ours, theirs, x = twins(device)

    def penalty(model):
        model[0].register_full_backward_hook(lambda _, grads, __: (-grads[0],))
        model[1].inplace = False
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), [model[0].weight, model[2].weight])

    with torch.autograd.set_detect_anomaly(True):
        same(penalty(ours), penalty(theirs))
    assert len(launches) > 4


@check
def bad_calls_raise_pytorchs_errors(device, launches):
    ours, theirs, x = twins(device)
    wide_bias = partial(nn.Parameter, theirs[0].bias.float())
    for bad, bias in ((x[..., :7], None), (x[0, 0, 0], None), (x.half(), None), (x, wide_bias)):
        errors = []
        for model in (ours, theirs):
            model[0].bias = bias() if bias else model[0].bias
            with pytest.raises(RuntimeError) as raised:
                model(bad)
            errors.append(str(raised.value))
        assert errors[0] == errors[1]


@check
def autocast_gives_the_same(device, launches):
    ours, theirs, x = twins(device, torch.float32)
    assert not is_reached(ours, x, launches)
    with torch.autocast(device, torch.bfloat16):
        same(step(ours, x), step(theirs, x))
    assert len(launches) == 6


@check
def modes_see_pytorchs_ops(device, launches):
    ours, theirs, x = twins(device)
    counts = []
    for model in (ours, theirs):
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
        counts.append(counter.get_flop_counts()["Global"])
    assert counts[0] == counts[1] != {}
    with BaseTorchFunctionMode():
        assert not is_reached(ours, x, launches)
    with torch.device(device):
        assert is_reached(ours, x, launches)


@check
def selective_checkpointing_saves_the_same_products(device, launches):
    ours, theirs, x = twins(device)
    saved = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    contexts = partial(create_selective_checkpoint_contexts, saved)
    flops = []
    for model in (ours, theirs):
        model[1].inplace = False
        forward = partial(checkpoint, model, use_reentrant=False, context_fn=contexts)
        same(step(model, x, forward), step(theirs, x))
        with FlopCounterMode(display=False) as counter:
            forward(x).sum().backward()
        flops.append(counter.get_total_flops())
    assert flops == [6 * 2 * 6 * 8 * 8] * 2


@check
def a_checkpoint_recomputes_no_more_than_pytorchs(device, launches):
    ours, theirs, x = twins(device)
    forward = partial(checkpoint, ours, use_reentrant=False)
    same(step(ours, x, forward), step(theirs, x))
    assert len(launches) == 7  # the last layer's result is not needed again
    want = torch.autograd.grad(theirs(x).sum(), list(theirs.parameters()))
    with BaseTorchFunctionMode():  # so PyTorch runs the first pass, and we recompute it
        loss = forward(x).sum()
    same(torch.autograd.grad(loss, list(ours.parameters())), want)
    same(checkpoint(ours, x, use_reentrant=True), theirs(x))


@check
def hugging_face_hooks_in_either_order(device, launches):
    hooks = pytest.importorskip("accelerate.hooks")
    for is_hooked_first in (True, False):
        ours, theirs, x = twins(device)
        accelerate(ours, enabled=not is_hooked_first)
        hooks.add_hook_to_module(ours[0], hooks.AlignDevicesHook(device, offload=True))
        assert is_reached(accelerate(ours)[0], x, launches)
        same(ours(x), theirs(x))
        assert coverage(ours, partial(ours, x)) == {"0": "reached", "2": "reached"}
        assert not is_reached(accelerate(ours, enabled=False), x, launches)
        hooks.remove_hook_from_module(ours[0])
        assert is_reached(accelerate(ours)[0], x, launches)


@check
def a_lazy_layer_is_reached(device, launches):
    x = integers(device, 3, 8)
    lazy = partial(nn.LazyLinear, 8, device=device, dtype=x.dtype)
    layer = accelerate(lazy())
    assert is_reached(layer, x, launches) and is_reached(layer, x, launches)
    assert type(accelerate(layer, enabled=False)) is nn.Linear
    assert not is_reached(accelerate(accelerate(lazy()), enabled=False), x, launches)


@check
def switching_works_round_weight_norm_and_wrappers(device, launches):
    def wrap(layer):
        inner = layer.forward
        layer.forward = lambda x: inner(x)

    x = integers(device, 3, 8)
    for change in (parametrizations.weight_norm, nn.utils.weight_norm, wrap):
        layer = accelerate(nn.Linear(8, 8, device=device, dtype=x.dtype))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            change(layer)
        assert is_reached(layer, x, launches)
        assert not is_reached(accelerate(layer, enabled=False), x, launches)
        assert is_reached(accelerate(layer), x, launches)
    layer = accelerate(parametrizations.weight_norm(nn.Linear(8, 8, device=device, dtype=x.dtype)))
    accelerate(copy.deepcopy(layer), enabled=False)
    assert is_reached(layer, x, launches)
    parametrize.remove_parametrizations(layer, "weight")
    assert is_reached(layer, x, launches)
    assert type(accelerate(layer, enabled=False)) is nn.Linear


@check
def an_exported_graph_holds_our_op(device, launches):
    ours, theirs, x = twins(device)
    for strict in (False, True):
        program = torch.export.export(ours, (x.detach(),), strict=strict)
        targets = [node.target for node in program.graph.nodes]
        assert targets.count(torch.ops.gemm_staircase.linear.default) == 2
        same(program.module()(x), theirs(x))


@check
def torchscript_drops_nothing_silently(device, launches):
    ours, theirs, x = twins(device)
    with pytest.raises(RuntimeError, match="enabled=False"):
        torch.jit.script(ours)
    with pytest.warns(UserWarning, match="PyTorch's GEMMs"):
        traced = torch.jit.trace(ours, x, check_trace=False)
    same(traced(-x), theirs(-x))
    same(torch.fx.symbolic_trace(ours)(x), theirs(x))
    same(torch.jit.script(accelerate(ours, enabled=False))(x), theirs(x))


@check
def inductor_generates_the_same_code_but_for_the_gemm(device, launches):
    from torch._inductor.utils import run_and_get_code

    def products(model, x):
        compiled = torch.compile(model, fullgraph=True, options={"compile_threads": 1})
        result, sources = run_and_get_code(step, model, x, compiled)
        lines = [line.strip() for source in sources for line in source.splitlines()]
        return result, [line for line in lines if line.startswith("extern_kernels.")]

    ours, theirs, x = twins(device)
    accelerate(ours, fuse=False)
    for _ in range(2):  # the second time from Inductor's cache, where the graphs are alike
        launches.clear()
        (got, our_lines), (want, their_lines) = products(ours, x), products(theirs, x)
        same(got, want)
        assert len(launches) == len(their_lines) == 6
        assert our_lines == [line.replace(".", ".gemm_staircase_", 1) for line in their_lines]


@check
def a_compiled_model_follows_the_switch(device, launches):
    torch.compiler.reset()
    ours, _, x = twins(device)
    compiled = torch.compile(lambda x: ours(x), fullgraph=True, options={"compile_threads": 1})
    for enabled in (False, True, False, True):
        accelerate(ours, enabled)
        with torch.no_grad():
            assert [is_reached(compiled, x, launches) for _ in range(3)] == [enabled] * 3
