"""A block is fused by what it computes, gives what it gave, and is left alone when in doubt."""

import copy
import gc
import importlib
import pickle
import traceback
import weakref
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

import fused_blocks  # noqa: E402
from fused_blocks import BLOCKS, Gated, Layer, assert_as_close, step, tensors, trio  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from harness.ops import fused  # noqa: E402
from harness.storage.shapes import read_shapes  # noqa: E402
from harness.torch import accelerate, record  # noqa: E402
from harness.torch.fusion.ops import MLP, PROJECTIONS  # noqa: E402
from harness.torch.listeners import LISTENERS  # noqa: E402


def fused_in(model, *arguments):
    names, found = {module: name for name, module in model.named_modules()}, set()
    LISTENERS.append(lambda module, _, is_fused: is_fused and found.add(names[module]))
    try:
        model(*arguments)
    finally:
        LISTENERS.pop()
    return found


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_block_gives_the_same_from_fewer_launches(kind, launches):
    fused_blocks.SEEN.clear()
    ours, theirs, exact, x = trio(kind, "cpu")
    assert not fused_blocks.SEEN
    assert fused_in(ours, x) == set(kind.fused.split())
    launches.clear()
    with torch.no_grad():
        inferred = tensors(ours(x))
    assert len(launches) == kind.launches
    trained = step(ours, x)
    assert kind is fused_blocks.TwoHeads or all(map(torch.equal, inferred, trained))
    assert_as_close(trained, step(theirs, x), step(exact, x.double()))


@pytest.mark.parametrize("frozen", ["", "m.gate m.up", "a.k a.v m.down", "a.q a.k a.v a.down m.up"])
@pytest.mark.parametrize("autocast", [False, True])
def test_frozen_layers_and_autocast(frozen, autocast, launches):
    *models, x = trio(Layer, "cpu", torch.float32 if autocast else torch.bfloat16)
    for model in models:
        for name in frozen.split():
            model.get_submodule(name).requires_grad_(False)
    x = x.detach()
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        assert {"a.q", "m.gate", "m.down"} <= fused_in(models[0], x)
        results = [step(model, x) for model in models[:2]]
    assert_as_close(*results, step(models[2], x.double()))


@pytest.mark.parametrize("kind", [Layer, fused_blocks.Erf, fused_blocks.Relu])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_it_keeps_no_more_for_the_backward_pass(kind, is_frozen, launches):
    def kept(model):
        storages = {}

        def pack(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            model.requires_grad_(not is_frozen)(x)
        return sum(storage.nbytes() for storage in storages.values())

    ours, theirs, _, x = trio(kind, "cpu")
    assert 0 < kept(ours) <= kept(theirs)


def test_second_derivatives_under_autocast(launches):
    def both(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            out = model(x)
        (slope,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        weights = [model.get_submodule(name).weight for name in ("gate", "up", "down")]
        return [slope, *torch.autograd.grad(slope.square().sum(), weights)]

    ours, theirs, exact, x = trio(Gated, "cpu", torch.float32)
    assert_as_close(both(ours, x), both(theirs, x), both(exact, x.double()))


def test_a_short_lone_layer_is_fused_only_without_gradients(launches, monkeypatch):
    monkeypatch.setattr("harness.torch.fusion.sites.ROWS_THAT_HIDE_PYTHON", 39)
    ours, _, _, x = trio(fused_blocks.Adapter, "cpu")
    assert (fused_in(ours, x), fused_in(ours, x[:2])) == ({"last"}, set())
    with torch.no_grad():
        assert fused_in(ours, x[:2]) == {"last"}


def test_an_invariant_block_fuses_no_residual(launches):
    ours, _, _, x = trio(Layer, "cpu", batch_invariant=True)
    assert fused_in(ours, x) == set(Layer.fused.split()) - {"a.down"}
    assert not any(" C=" in key for key in launches)


def test_the_backward_pass_has_the_activations_gradient_in_a_gemm(launches):
    ours, _, _, x = trio(Gated, "cpu")
    step(ours, x)
    assert [sum(name in key for key in launches) for name in ("PREACT", "GRAD_UP", " C=")] == [
        1
    ] * 3


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_erf", "silu"])
def test_first_and_second_derivatives(activation):
    torch.manual_seed(0)
    shapes = [(2, 3, 4), *[(4, 4), (4,)] * 3, (2, 3, 4)]
    every = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    calls = [(lambda *given: tuple(PROJECTIONS(*given)), every[:7])]
    for present in ("11111111", "11100111", "11111000", "11100000", "10000101"):
        options = (activation, 1.0) if present[1] == "1" else (None, 0.5)
        given = [x if flag == "1" else None for x, flag in zip(every, present, strict=True)]
        calls.append((lambda *given, options=options: MLP(*given, *options), given))
    for function, given in calls:
        assert torch.autograd.gradcheck(function, given, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, given, fast_mode=True)


HOOKS = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize(
    "name", ["a", "a.k", "a.down", "drop", "m", "m.act", "m.up", "m.down", None]
)
def test_a_hook_that_is_added_later_sees_what_it_would_have(name, hook, launches):
    *models, _, x = trio(Layer, "cpu")
    seen = [[], []]
    for model, own in zip(models, seen, strict=True):
        if name:
            register = getattr(model.get_submodule(name), f"register_{hook}")
        else:
            register = getattr(nn.modules.module, f"register_module_{hook}")
        with register(lambda _, *given, own=own: own.append(tensors(given[-1])[0])):
            step(model, x)
    assert len(seen[0]) == len(seen[1]) > 0
    assert all((a - b).norm() < 0.03 * b.norm() for a, b in zip(*seen, strict=True))
    assert fused_in(models[0], x) == set(Layer.fused.split())


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.train(),
        lambda model: setattr(model.m, "act", nn.GELU()),
        lambda model: setattr(model.m.act, "forward", torch.tanh),
        lambda model: setattr(model.m, "up", nn.Sequential(model.m.up, nn.Tanh())),
        lambda model: setattr(model.m.up, "bias", None),
        lambda model: setattr(model, "m", nn.Identity()),
        lambda model: setattr(model, "drop", nn.Tanh()),
        lambda model: nn.utils.parametrizations.weight_norm(model.a.q),
    ],
)
def test_a_change_after_switching_on_is_followed(change, launches):
    ours, theirs, _, x = trio(Layer, "cpu")
    results = []
    for model in (ours, theirs):
        model(x)
        change(model)
        torch.manual_seed(1)
        results.append(model(x))
    assert (results[0] - results[1]).norm() < 0.01 * results[1].norm()


class Widening(fused_blocks.Block):
    def forward(self, x, change):
        x = change(x, self.q.weight.dtype)
        return self.q(x)


class WideningAndReturning(fused_blocks.Block):
    def forward(self, x, change):
        x = change(x, self.q.weight.dtype)
        return self.q(x), x


@pytest.mark.parametrize(
    "change",
    [
        lambda x, dtype: x.to(dtype),
        lambda x, dtype: x.to(dtype).neg_(),
        lambda x, dtype: (-x).to(dtype),
        lambda x, dtype: [x.to(dtype), x.neg_()][0],
    ],
)
def test_only_a_mere_cast_is_passed_over(change, launches):
    *models, _, x = trio(Widening, "cpu", torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        got, want = (model(x.bfloat16(), change) for model in models)
        assert (got - want).norm() < 0.01 * want.norm()
        out, wide = trio(WideningAndReturning, "cpu", torch.float32)[0](x.bfloat16(), change)
    assert torch.autograd.grad(out.sum(), wide)[0].any()


def test_two_heads_are_differentiated_one_at_a_time(launches):
    ours, _, _, x = trio(fused_blocks.TwoHeads, "cpu")
    k, v = ours(x.detach())
    k.sum().backward()
    assert ours.v.weight.grad is None
    v.sum().backward()
    assert ours.v.weight.grad.any()


def test_a_child_whose_hook_holds_its_parent_is_copied_and_freed(launches):
    model = Layer()
    for child in (model.m, model.m.act):
        child.register_forward_hook(partial(lambda *_: None, model))
    twin, alive = copy.deepcopy(accelerate(model).m), weakref.ref(model.m.up.weight)
    assert torch.equal(twin.up.weight, alive())
    del model, child
    gc.collect()
    assert alive() is None


def test_a_declined_residual_wastes_no_launch_on_later_calls(launches, monkeypatch):
    ours, _, _, x = trio(fused_blocks.GatedInSteps, "cpu", batch_invariant=True)
    with torch.no_grad():
        ours(x)
        launches.clear()
        monkeypatch.setattr(
            fused.FORWARD,
            "repeat",
            lambda *call: fused.FORWARD.run(*call) if call[0][3] is None else None,
        )
        ours(x)
    assert len(launches) == 2


def test_switching_off_copies_and_pickles(launches):
    ours, theirs, _, x = trio(Layer, "cpu")
    every = set(Layer.fused.split())
    assert [*ours.state_dict()] == [*theirs.state_dict()]
    for other in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert fused_in(other, x) == every
    assert not fused_in(accelerate(ours, fuse=False), x) and type(ours) is Layer
    assert fused_in(accelerate(ours), x) == every
    accelerate(ours, enabled=False)
    assert [*map(type, ours.modules())] == [*map(type, theirs.modules())]


def test_a_sequence_is_fused_until_it_changes(launches):
    layers = nn.Linear(8, 16), nn.GELU(), nn.Dropout(0), nn.Linear(16, 8)
    model, x = accelerate(nn.Sequential(*layers).bfloat16()), torch.ones(2, 8).bfloat16()
    assert fused_in(model, x) == {"0", "3"}
    assert model[:2](x).shape == (2, 16)
    assert model.append(nn.ReLU())(x).min() == 0


def test_a_checkpoint_skips_the_last_product_and_may_be_counted_in_one_pass(launches):
    attention, _, _, x = trio(fused_blocks.ScaledInPlace, "cpu")
    with FlopCounterMode(display=False):
        checkpoint(attention, x, use_reentrant=False).sum().backward()
    launches.clear()
    ours, _, _, x = trio(Gated, "cpu")
    forward = partial(checkpoint, ours, use_reentrant=False)
    want, usual = step(ours, x), len(launches)
    assert all(
        a is b or torch.equal(a, b) for a, b in zip(step(ours, x, forward), want, strict=True)
    )
    assert len(launches) == 2 * usual + 1
    with FlopCounterMode(display=False) as counter:
        out = forward(x)
    out.sum().backward()
    assert counter.get_total_flops() == 6 * x.numel() * fused_blocks.HIDDEN


def test_a_file_that_was_edited_since_it_was_imported_is_left_alone(
    launches, tmp_path, monkeypatch
):
    text = (
        "from fused_blocks import Block\nclass Own(Block):\n def forward(self, x):\n  return {}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name, now, want in (
        ("same", "self.act(self.q(x))", {"q"}),
        ("edited", "self.act(self.k(x))", set()),
    ):
        (path := tmp_path / f"{name}_block.py").write_text(text.format("self.act(self.q(x))"))
        kind = importlib.import_module(path.stem).Own
        path.write_text(text.format(now))
        ours, _, _, x = trio(kind, "cpu")
        assert fused_in(ours, x) == want


def test_an_error_is_pytorchs_and_names_the_blocks_own_line(launches):
    ours, theirs, _, x = trio(Gated, "cpu")
    errors = []
    for model in (ours, theirs):
        with pytest.raises(RuntimeError) as raised:
            model(x[..., :64])
        lines = [f.line for f in traceback.extract_tb(raised.tb) if "fused_blocks" in f.filename]
        errors.append((str(raised.value), lines))
    assert errors[0] == errors[1]


def test_the_builds_that_start_ahead_are_those_that_a_step_needs(launches, monkeypatch):
    from harness.torch.fusion import ahead

    def kind(key):
        return key.split()[0], [word.split("=")[0] for word in key.split()[1:]]

    started = []
    ahead._start_once.cache_clear()
    monkeypatch.setattr(fused, "prebuild", lambda problem, *_, **__: started.append(problem.key))
    ours, _, _, x = trio(Layer, "cpu")
    step(ours, x)
    needed = [key for key in launches if any(x in key for x in (" C=", "PREACT", "SUMS", "B2="))]
    assert len(needed) == 8 and all(kind(key) in map(kind, started) for key in needed)


def test_recording_lists_the_fused_products(launches, tmp_path):
    ours, _, _, x = trio(fused_blocks.Erf, "cpu")
    with record(tmp_path / "shapes.csv"), torch.no_grad():
        ours(x)
    problems = [shape.problem for shape in read_shapes(tmp_path / "shapes.csv").shapes]
    assert [(x.epilogue, x.c) for x in problems] == [("bias_gelu_erf", None), ("bias", None)]
