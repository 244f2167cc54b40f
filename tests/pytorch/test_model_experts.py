"""`accelerate` puts transformers' experts on `moe`, and leaves it the rest."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")
transformers = pytest.importorskip("transformers")

from tiny_mixtures import FAMILIES, difference, experts_of, mixture, routed  # noqa: E402

from harness.ops import moe, moe_backward  # noqa: E402
from harness.torch import accelerate, coverage  # noqa: E402

nn, BF16, FP32 = torch.nn, torch.bfloat16, torch.float32
IDS = torch.arange(2, 12)[None]
FIRST = "model.layers.0.mlp.experts"


@pytest.fixture
def calls(launches, monkeypatch):
    """The name and options of each launch of an expert layer."""
    found = []
    for operation in (moe.OPERATION, moe_backward.OPERATION):

        def run(arrays, options, *rest, own=operation.run, name=operation.function):
            found.append((name, options))
            return own(arrays, options, *rest)

        monkeypatch.setattr(operation, "run", run)
    torch.compiler.reset()
    return found


def names(calls):
    return [name for name, _ in calls]


def step(experts, x, ids, weights):
    x, weights = (tensor.detach().requires_grad_() for tensor in (x, weights))
    out = experts(x, ids, weights)
    targets = [x, weights, *experts.parameters()]
    return out, *torch.autograd.grad(out, targets, x.detach())


def assert_agree(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.dtype == other.dtype
        assert difference(one, other) < 0.02


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [BF16, FP32], ids=["bf16", "autocast"])
@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_outputs_and_gradients_are_those_of_transformers(family, dtype, is_compiled, calls):
    experts, inputs = experts_of(mixture(family, dtype)), routed(9, dtype=dtype)
    with torch.autocast("cpu", BF16, enabled=dtype is FP32):
        expected = step(experts, *inputs)
        accelerate(experts)
        if is_compiled:
            experts = torch.compile(experts, fullgraph=True, backend="aot_eager")
        assert_agree(step(experts, *inputs), expected)
    assert names(calls) == ["moe", "moe_backward"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_whole_model_generates_and_is_switched_off_again(family, calls):
    model = mixture(family, implementation="grouped_mm")
    state, members = list(model.state_dict()), set(vars(experts_of(model)))
    with torch.no_grad():
        expected = model(IDS).logits
        assert difference(accelerate(model)(IDS).logits, expected) < 0.05
        model.generate(IDS, max_new_tokens=3, do_sample=False)
        assert len(calls) == 2 * (1 + 3)
        assert list(model.state_dict()) == state
        assert torch.equal(accelerate(model, enabled=False)(IDS).logits, expected)
    assert len(calls) == 8
    assert set(vars(experts_of(model))) == members


@pytest.mark.parametrize("how", ["accelerate", "by name"])
def test_one_compiled_graph_serves_every_layer(how, calls):
    implementation = "gemm_staircase" if how == "by name" else "eager"
    model = mixture("gpt_oss", implementation=implementation, num_hidden_layers=3)
    if how == "accelerate":
        model = copy.deepcopy(accelerate(model))
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    run = torch.compile(lambda block, x: block(x)[0], fullgraph=True, backend=backend)
    x = routed(5)[0][None]
    with torch.no_grad():
        for layer in model.model.layers:
            assert torch.equal(run(layer.mlp, x), layer.mlp(x)[0])
    assert (len(graphs), len(calls)) == (1, 6)


def test_ids_of_experts_on_another_rank_are_skipped(calls):
    experts = experts_of(mixture("qwen3_moe", implementation="grouped_mm"))
    x, ids, weights = routed(9)
    ids[::2, 0] = ids[3] = experts.num_experts
    expected = step(experts, x, ids, weights)
    bound = experts.forward  # as transformers' expert parallelism wraps it
    experts.forward = lambda *inputs: bound(*inputs)
    assert_agree(step(accelerate(experts), x, ids, weights), expected)
    assert coverage(experts) == {"": "reached"}
    accelerate(experts, enabled=False)(x, ids, weights)
    assert names(calls) == ["moe", "moe_backward"]


def test_a_model_that_shares_the_config_is_left_alone(calls):
    ours = mixture("mixtral")
    other = type(ours)(ours.config).bfloat16()
    assert experts_of(other).config is experts_of(ours).config
    accelerate(ours)
    other(IDS)
    assert calls == []


def test_copies_are_accelerated_and_a_saved_model_is_not(calls, tmp_path):
    model = accelerate(mixture("qwen3_moe"))
    inputs = routed(3)
    expected = experts_of(model)(*inputs)
    for clone in (copy.deepcopy(experts_of(model)), pickle.loads(pickle.dumps(experts_of(model)))):
        assert torch.equal(clone(*inputs), expected)
    assert len(calls) == 3
    model.save_pretrained(tmp_path)
    assert "gemm_staircase" not in (tmp_path / "config.json").read_text()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert difference(experts_of(loaded)(*inputs), expected) < 0.02
    assert len(calls) == 3


def test_a_dropped_model_is_freed_at_once(calls):
    experts = accelerate(experts_of(mixture("mixtral")))
    experts(*routed(3))
    gc.collect()
    weight = weakref.ref(experts.down_proj)
    del experts
    assert weight() is None


def test_autocast_keeps_no_copy_of_the_weights(calls, monkeypatch):
    experts, seen = accelerate(experts_of(mixture("mixtral", FP32))), []
    run = moe.OPERATION.run

    def watched(arrays, options):
        seen.append(weakref.ref(arrays[1].untyped_storage()))
        return run(arrays, options)

    monkeypatch.setattr(moe.OPERATION, "run", watched)
    with torch.autocast("cpu", BF16):
        experts(*routed(3, dtype=FP32))
        assert seen[0]() is None


def test_batch_invariance_reaches_the_launch_or_is_lost_aloud(calls):
    experts = accelerate(experts_of(mixture("mixtral")), batch_invariant=True)
    x, ids, weights = routed(3)
    experts(x, top_k_weights=weights, top_k_index=ids)
    assert [options.batch_invariant for _, options in calls] == [True]
    experts.act_fn = nn.Tanh()
    with pytest.warns(UserWarning, match="not batch-invariant"):
        experts(x, ids, weights)


def with_gate(gate, **attributes):
    experts = experts_of(mixture("mixtral"))
    experts.__class__ = type("Experts", (type(experts),), {"_apply_gate": gate})
    for name, value in attributes.items():
        setattr(experts, name, value)
    return experts


def oss(self, sums):
    gate, up = sums.chunk(2, -1)
    gate = gate.clamp(max=self.limit)
    return gate * torch.sigmoid(self.alpha * gate) * (up.clamp(-self.limit, self.limit) + 1)


def plain(self, sums):
    gate, up = sums.chunk(2, -1)
    return self.act_fn(gate) * up


def clamped(self, sums):
    return plain(self, sums.clamp(max=1000))


GATES = {
    "another limit": (oss, {"limit": 2.5, "alpha": 1.702}, "gpt_oss"),
    "erf": (plain, {"act_fn": nn.GELU()}, "gelu_erf"),
    "tanh": (plain, {"act_fn": nn.GELU("tanh")}, "gelu"),
    "interleaved": (lambda self, s: s[:, ::2].relu() * s[:, 1::2], {}, "relu"),
    "another slope": (oss, {"limit": 7.0, "alpha": 1.7}, None),
    "a learnt slope": (oss, {"limit": 7.0, "alpha": nn.Parameter(torch.tensor(1.702))}, None),
    "a distant clamp": (clamped, {}, None),
    "the up first": (lambda self, s: plain(self, s.roll(32, -1)), {}, None),
    "another activation": (plain, {"act_fn": nn.Mish()}, None),
}


@pytest.mark.parametrize("name", GATES)
def test_a_gate_is_told_by_what_it_computes(name, calls):
    gate, attributes, activation = GATES[name]
    experts, inputs = with_gate(gate, **attributes), routed(9)
    experts.config._experts_implementation = "batched_mm"  # which calls `_apply_gate`
    expected = experts(*inputs)
    assert difference(accelerate(experts)(*inputs), expected) <= (0.02 if activation else 0)
    assert [options.activation for _, options in calls] == [activation] * bool(activation)
    assert (coverage(experts)[""] == "reached") == bool(activation)


def test_a_later_change_to_the_gate_is_followed(calls):
    experts, inputs, seen = accelerate(experts_of(mixture("mixtral"))), routed(3), []
    experts.act_fn = nn.ReLU()
    experts(*inputs)
    with experts.act_fn.register_forward_hook(lambda *_: seen.append(True)):
        experts(*inputs)
    experts(*inputs)
    assert seen
    assert [options.activation for _, options in calls] == ["relu", "relu"]


def test_a_parametrised_weight_is_computed_once_a_call(calls):
    experts, inputs = experts_of(mixture("mixtral")), routed(3)
    nn.utils.parametrize.register_parametrization(experts, "down_proj", nn.Tanh())
    expected, counted = experts(*inputs), []
    experts.parametrizations.down_proj[0].register_forward_hook(lambda *_: counted.append(True))
    assert difference(accelerate(experts)(*inputs), expected) < 0.02
    assert (len(calls), len(counted)) == (1, 1)


def test_coverage_gives_the_reason(calls):
    model = mixture("qwen3_moe", FP32)
    assert coverage(model)[FIRST] == "not switched on"
    accelerate(model)
    experts_of(model, 1).has_gate = False
    accelerate(model)
    for run in (None, lambda: experts_of(model)(*routed(3, dtype=FP32))):
        verdicts = coverage(model, run)
        assert verdicts[FIRST] == "fp32 outside autocast"
        assert verdicts[FIRST.replace("0", "1")] == "its experts have no gate"
        with torch.autocast("cpu", BF16):
            assert coverage(model, run)[FIRST] == "reached"
    assert coverage(model, lambda: None)[FIRST] == "not called"
    assert len(calls) == 1


@pytest.mark.parametrize("implementation", ["eager", "gemm_staircase"])
def test_on_the_cpu_transformers_computes(implementation):
    default = implementation.replace("gemm_staircase", "grouped_mm")
    expected = mixture("mixtral", implementation=default)(IDS).logits
    model = accelerate(mixture("mixtral", implementation=implementation), fuse=False)
    assert torch.equal(model(IDS).logits, expected)
    assert coverage(model)[FIRST] == "on the cpu device"


@pytest.mark.parametrize("is_first", [True, False])
def test_the_name_is_registered_in_either_order_of_imports(is_first):
    theirs = "from transformers.integrations import finegrained_fp8 as fp8, moe"
    ours = "import sys, harness.torch" + "; assert 'transformers' not in sys.modules" * is_first
    check = (
        "assert 'gemm_staircase' in moe.ALL_EXPERTS_FUNCTIONS"
        "; assert 'gemm_staircase' in fp8.ALL_FP8_EXPERTS_FUNCTIONS"
        "; assert moe.__loader__.get_source"
    )
    lines = (ours, theirs) if is_first else (theirs, ours)
    subprocess.run([sys.executable, "-c", "\n".join([*lines, check])], check=True)


def test_a_scripted_module_is_passed_by(calls):
    model = nn.Sequential(torch.jit.script(nn.ReLU()), experts_of(mixture("mixtral")))
    assert coverage(accelerate(model)) == {"1": "reached"}


def test_lora_on_the_experts_trains(calls):
    peft = pytest.importorskip("peft")
    targets = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    lora = peft.LoraConfig(target_modules=[], target_parameters=targets, init_lora_weights=False)
    model, inputs = peft.get_peft_model(mixture("qwen3_moe"), lora), routed(9)
    experts = experts_of(model.get_base_model())
    trained = [parameter for parameter in experts.parameters() if parameter.requires_grad]

    def gradients():
        return torch.autograd.grad(experts(*inputs), trained, inputs[0])

    expected = gradients()
    accelerate(model)
    for _ in range(2):  # each call adds a parametrisation, and removes it
        assert_agree(gradients(), expected)
    assert names(calls) == ["moe", "moe_backward"] * 2
