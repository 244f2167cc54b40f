"""`accelerate` runs fp8, MXFP4 and int4 modules on our kernels, and keeps its copies up to date."""

import copy
import pickle
import weakref
from functools import partial

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")
pytest.importorskip("transformers")

import quantised_models as models  # noqa: E402
from quantised_models import HIDDEN, int4_linear  # noqa: E402
from tiny_mixtures import difference, routed  # noqa: E402

from harness.torch import accelerate, coverage, eager  # noqa: E402
from harness.torch.models import int4  # noqa: E402

nn, BF16 = torch.nn, torch.bfloat16
ROUTED = routed(9, HIDDEN)
X = ROUTED[0]
# The module and its dense twin, their inputs, and how far apart they may be. fp8 rounds the inputs.
CASES = {
    "fp8 layer": (models.fp8_linear, (X[None],), 0.05),
    "fp8 experts": (models.fp8_experts, ROUTED, 0.08),
    "mxfp4": (models.mxfp4_block, (X[None],), 0.02),
    "gptq": (partial(int4_linear, "gptq"), (X[None],), 0.01),
    "gptq_v2": (partial(int4_linear, "gptq_v2"), (X,), 0.01),
    "awq": (partial(int4_linear, "awq"), (X[0],), 0.01),
    "compressed-tensors": (models.compressed_model, (X,), 0.01),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def copies(monkeypatch):
    """A weak reference to the bytes of each weight that a GPTQ or AWQ layer packs."""
    found, load = [], int4.load_packed

    def watched(*arguments, **options):
        weight = load(*arguments, **options)
        found.append(weakref.ref(weight.data))
        return weight

    monkeypatch.setattr(int4, "load_packed", watched)
    return found


def alive(copies):
    return sum(reference() is not None for reference in copies)


def first(out):
    return out[0] if isinstance(out, tuple) else out


def compiled(module):
    return torch.compile(module, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("run", [lambda module: module, compiled], ids=["eager", "compiled"])
def test_it_computes_what_the_dense_weights_do(name, run, launches):
    build, inputs, tolerance = CASES[name]
    module, dense = build()
    found = first(run(accelerate(module))(*inputs))
    assert found.dtype == BF16
    assert difference(found, first(dense(*inputs))) < tolerance
    assert len(launches) == 1


@pytest.mark.parametrize("name", CASES)
def test_it_is_reported_and_leaves_nothing_behind(name, launches):
    def contents():
        parts = [(type(own), set(vars(own)), vars(own).get("forward")) for own in module.modules()]
        hooks = [
            [*m._forward_pre_hooks.values(), *m._load_state_dict_post_hooks]
            for m in module.modules()
        ]
        return parts, hooks

    def verdicts(step=None):
        return [why for key, why in coverage(module, step).items() if key != "router"]

    build, inputs, _ = CASES[name]
    module, _ = build()
    before, state = contents(), copy.deepcopy(module.state_dict())
    assert verdicts() == ["not switched on"]
    accelerate(accelerate(module, batch_invariant=True))
    assert verdicts() == verdicts(lambda: module(*inputs)) == ["reached"]
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    accelerate(module, enabled=False)
    assert contents() == before


@pytest.mark.parametrize("name", CASES)
def test_a_deep_copy_runs_under_autocast_and_keeps_batch_invariance(name, launches, monkeypatch):
    from harness.ops import matmul, moe

    build, (x, *rest), tolerance = CASES[name]
    (module, dense), asked = build(), []
    for operation in (matmul.OPERATION, moe.OPERATION):

        def run(arrays, options, own=operation.run):
            asked.append(options.batch_invariant)
            return own(arrays, options)

        monkeypatch.setattr(operation, "run", run)
    clone = copy.deepcopy(accelerate(module, batch_invariant=True))
    with torch.autocast("cpu", BF16):
        found = first(clone(x.float(), *rest))
    assert difference(found, first(dense(x, *rest))) < tolerance
    assert asked == [True]


def test_fp8_experts_can_be_chosen_by_name(launches):
    experts, dense = models.fp8_experts("gemm_staircase")
    assert difference(experts(*ROUTED), dense(*ROUTED)) < 0.08
    assert len(launches) == 1


def test_e8m0_scales_are_read(launches):
    layer, _ = models.fp8_linear()
    powers = layer.weight_scale_inv.detach().to(torch.float8_e8m0fnu)
    layer.weight_scale_inv = nn.Parameter(powers.float())
    expected = accelerate(layer)(X)
    layer.weight_scale_inv = nn.Parameter(powers)
    assert torch.equal(layer(X), expected)


@pytest.mark.parametrize("options", [{"activation_scheme": "static"}, {"block_size": (64, 64)}])
def test_another_recipe_of_fp8_stays_with_transformers(options, launches, monkeypatch):
    monkeypatch.setattr(models.finegrained_fp8, "fp8_linear", lambda *_, **__: "theirs")
    layer = accelerate(models.fp8_linear(**options)[0])
    assert layer(X) == "theirs"
    assert "scales" in coverage(layer)[""]


def test_a_declined_mxfp4_block_routes_as_it_did(launches, monkeypatch):
    monkeypatch.setattr(models.mxfp4, "mlp_forward", lambda self, x: "theirs")
    block = accelerate(models.mxfp4_block()[0])
    assert block(X[None].float()) == "theirs"
    block.experts.alpha = 1.0
    assert block(X[None]) == "theirs"
    assert "gate" in coverage(block)["experts"]


def test_gradients_pass_through_a_packed_layer(launches):
    layer, dense = int4_linear("awq")
    with torch.inference_mode():
        accelerate(layer)
    x = X.clone().requires_grad_()
    found, expected = (torch.autograd.grad(own(x), x, X)[0] for own in (layer, dense))
    assert difference(found, expected) < 0.01
    assert len(launches) == 2


class Rotating(models.Int4Linear):
    def forward(self, x):
        return super().forward(x.roll(1, -1))


def test_a_layer_that_computes_something_else_is_left_alone(launches):
    layer, _ = int4_linear("gptq")
    layer.__class__ = Rotating
    expected, state = layer(X), torch.get_rng_state()
    assert torch.equal(accelerate(layer)(X), expected)
    assert torch.equal(torch.get_rng_state(), state)
    assert (launches, "match no" in coverage(layer)[""]) == ([], True)


def test_an_adapter_that_adds_nothing_yet_is_not_skipped(launches):
    layer, _ = int4_linear("gptq")
    layer.lora = nn.Parameter(torch.zeros(1))
    assert "adapter" in coverage(accelerate(layer))[""]


CHANGES = {
    "load": lambda layer, state: layer.load_state_dict(state),
    "assign": lambda layer, state: layer.load_state_dict(state, assign=True),
    "write": lambda layer, state: [getattr(layer, key).copy_(x) for key, x in state.items()],
    "replace": lambda layer, state: [setattr(layer, key, x) for key, x in state.items()],
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_packed_copy_follows_the_tensors(change, launches, copies):
    layer, (other, dense) = accelerate(int4_linear("gptq")[0]), int4_linear("gptq", seed=1)
    CHANGES[change](layer, other.state_dict())
    assert difference(layer(X), dense(X)) < 0.01
    packed = len(copies)
    layer(X)
    assert (len(launches), len(copies), alive(copies)) == (2, packed, 1)


@pytest.mark.parametrize("change", ["load", "assign"])
@pytest.mark.parametrize("is_inference", [False, True])
def test_a_compiled_layer_follows_a_new_state_dict(change, is_inference, launches):
    with torch.inference_mode(is_inference):
        layer, (other, dense) = accelerate(int4_linear("awq")[0]), int4_linear("awq", seed=1)
        run = compiled(layer)
        run(X)
        CHANGES[change](layer, other.state_dict())
        assert difference(run(X), dense(X)) < 0.01
    assert len(launches) == 2


def test_a_copy_keeps_its_address_for_a_captured_graph(launches, copies):
    layer = accelerate(int4_linear("awq")[0])
    layer.load_state_dict(int4_linear("awq", seed=1)[0].state_dict())
    assert [reference() is not None for reference in copies] == [True, False]


def test_the_copy_is_freed_by_a_move_and_by_switching_off(launches, copies):
    layer, dense = int4_linear("awq")
    accelerate(layer)
    assert alive(copies) == 1
    layer.half()
    assert alive(copies) == 0
    assert difference(compiled(layer)(X.half()), dense(X)) < 0.01
    assert alive(copies) == len(launches) == 1
    accelerate(layer, enabled=False)
    assert alive(copies) == 0


def test_a_pickle_holds_no_copy(launches):
    layer, dense = int4_linear("awq")
    plain = len(pickle.dumps(layer))
    data = pickle.dumps(accelerate(layer))
    assert len(data) < plain + 1000
    assert difference(pickle.loads(data)(X), dense(X)) < 0.01
    assert len(launches) == 1


def test_nothing_is_packed_off_the_gpu(copies):
    layer, _ = int4_linear("gptq")
    expected = layer(X)
    assert torch.equal(accelerate(layer)(X), expected)
    assert (copies, coverage(layer)) == ([], {"": "on the cpu device"})


def test_a_layer_with_no_room_for_its_copy_runs_as_it_did(launches, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(int4, "load_packed", fail)
    layer, dense = int4_linear("gptq")
    assert difference(accelerate(layer)(X), dense(X)) < 0.01
    assert "no memory" in coverage(layer)[""]


@pytest.mark.parametrize("why", ["switched off", "the layer switched off", "on the cpu"])
def test_compressed_tensors_expands_its_layers_once_they_are_not_ours(why, launches, monkeypatch):
    model, dense = models.compressed_model()
    accelerate(model)(X)
    assert not hasattr(model[0], "weight")
    if why == "on the cpu":
        monkeypatch.setattr(eager, "is_on_gpu", lambda _: False)
        model.half().bfloat16()
    else:
        accelerate(model if why == "switched off" else model[0], enabled=False)
    assert torch.equal(model(X), dense(X))
    assert len(launches) == 1


@pytest.mark.parametrize("name", CASES)
def test_the_hooks_of_a_device_map_reach_it_and_are_restored(name, launches):
    hooks = pytest.importorskip("accelerate.hooks")
    build, inputs, tolerance = CASES[name]
    module, dense = build()
    placed = [own for own in module.modules() if own.state_dict()]
    for own in placed:
        hooks.add_hook_to_module(own, hooks.AlignDevicesHook("cpu"))
    before = [own._old_forward for own in placed]
    assert difference(first(accelerate(module)(*inputs)), first(dense(*inputs))) < tolerance
    assert len(launches) == 1
    accelerate(module, enabled=False)
    assert [own._old_forward for own in placed] == before
