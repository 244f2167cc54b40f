"""Fusion under `torch.compile`. Most tests run Inductor's pass on Dynamo's graph, and no more."""

import warnings
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from compiled_fusion import WIDTH, Block, assert_close, in_fp32, ops_called, step  # noqa: E402
from torch import nn  # noqa: E402
from torch._dynamo.backends.debugging import aot_eager  # noqa: E402
from torch._dynamo.utils import counters  # noqa: E402
from torch._inductor import config  # noqa: E402
from torch._inductor.utils import run_and_get_code  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn.functional import dropout, gelu, relu, silu  # noqa: E402
from torch.utils import checkpoint  # noqa: E402

from harness.torch import accelerate  # noqa: E402
from harness.torch.fusion.ops import MLP, PROJECTIONS  # noqa: E402

BLOCK = ["3 projections", "silu up down", "gelu_erf down residual"]


@pytest.fixture(autouse=True)
def fresh(launches):
    torch.compiler.reset()
    torch.manual_seed(0)
    with config.patch(pre_grad_custom_pass=None):
        yield


class Backend:
    """Keeps a description of each graph's fused ops."""

    def __init__(self, differentiates=True):
        self.graphs, self._differentiates = [], differentiates

    def __call__(self, module, inputs):
        found = []
        for part in module.modules():
            if config.pre_grad_custom_pass:
                config.pre_grad_custom_pass(part.graph)
            part.graph.lint()
            part.recompile()
            found += [described(x) for x in part.graph.nodes if x.target in (MLP, PROJECTIONS)]
        self.graphs.append(found)
        return aot_eager(module, inputs) if self._differentiates else module


def described(node):
    if node.target is PROJECTIONS:
        return f"{3 if node.args[5] else 2} projections"
    *_, up, _, down, _, residual, activation, _ = node.args
    return " ".join(
        filter(None, (activation, up and "up", down and "down", residual and "residual"))
    )


def compiled(model, backend, **options):
    return torch.compile(lambda x: model(x), backend=backend, fullgraph=True, **options)


def inputs(*leading, dtype=torch.bfloat16):
    return torch.randn(*leading or (2, 5), WIDTH, dtype=dtype)


class Layer(nn.Module):
    """A transformers model's first layer."""

    def __init__(self, name, **options):
        super().__init__()
        transformers = pytest.importorskip("transformers")
        sizes = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 1}
        tokens = {"vocab_size": 8, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
        settings = sizes | tokens | {"intermediate_size": 96, "initializer_range": 0.1} | options
        self.model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(name, **settings)
        ).eval()

    def forward(self, x):
        if self.model.config.model_type == "vit":
            return self.model(x.reshape(2, 5, 8, 8)).last_hidden_state
        return self.model(inputs_embeds=x, use_cache=False).last_hidden_state


GATED = ["3 projections", "silu up down"]
MODELS = {
    "llama": ({"num_key_value_heads": 1}, GATED),
    "qwen3": ({"num_key_value_heads": 1, "head_dim": 16}, GATED),
    "phi3": ({}, ["silu up down"]),
    "gpt2": ({}, ["gelu down"]),
    "vit": ({"image_size": 8, "patch_size": 4, "num_channels": 5}, [BLOCK[0], "gelu_erf down"]),
}


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("llama", "autocast"),
        ("qwen3", "invariant"),
        ("phi3", "autocast"),
        ("gpt2", "dynamic"),
        ("gpt2", "invariant"),
        ("vit", "plain"),
    ],
)
def test_a_model_is_fused_and_agrees(name, how):
    options, fused = MODELS[name]
    dtype = torch.float32 if how == "autocast" else torch.bfloat16
    model, x, backend = Layer(name, **options).to(dtype), inputs(dtype=dtype), Backend()
    wanted = in_fp32(model, x)
    accelerate(model, batch_invariant=how == "invariant")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*invarian")
        got = step(model, compiled(model, backend, dynamic=how == "dynamic"), x, how == "autocast")
    assert backend.graphs[-1] == fused
    assert_close(got, wanted)


class Layers(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.c, self.d = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.unbiased, self.joined = nn.Linear(WIDTH, WIDTH, False), nn.Linear(WIDTH, 2 * WIDTH)
        self.odd, self.function = nn.Linear(WIDTH, 20), function

    def forward(self, x):
        return self.function(self, x)


def up_first(m, x):
    up, gate = m.joined(x).split(WIDTH, dim=2)
    return m.c(up * gelu(gate, approximate="tanh"))


def halves_of_the_batch(m, x):
    gate, up = m.a(x).chunk(2)
    return m.c(silu(gate) * up)


def sums_used_again(m, x):
    sums = m.a(x)
    return m.b(silu(sums)) * sums


def hidden_used_again(m, x):
    hidden = silu(m.a(x))
    return m.b(hidden) * hidden


def input_changed(m, x):
    x = x * 1
    gate = m.a(x)
    x.mul_(2)
    return m.c(silu(gate) * m.b(x))


def input_changed_by_a_flag(m, x):
    x = x * 1
    first = m.a(x)
    relu(x, True)
    return first * m.b(x)


def last_layer_without_grad(m, x):
    hidden = silu(m.a(x))
    with torch.no_grad():
        out = m.b(hidden)
    return out * x


def size_read(m, x):
    sums = m.a(x.flatten(0, 1))
    return m.b(silu(sums)).view(sums.size(0) // 2, -1)


def tangent(m, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(m.b(gelu(m.a(forward_ad.make_dual(x, x * 2))))).tangent


def checkpointed(m, x, **options):
    return checkpoint.checkpoint(lambda x: m.b(silu(m.a(x))), x, use_reentrant=False, **options)


SAVES_PRODUCTS = partial(
    checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default]
)
CASES = {
    "erf formula": (
        lambda m, x: m.b((y := m.a(x)) * 0.5 * (1 + torch.erf(y / 2**0.5))),
        ["gelu_erf down"],
    ),
    "in fp32": (lambda m, x: m.b(silu(m.a(x).float()).type_as(x)), ["silu down"]),
    "in place": (lambda m, x: m.c(silu(m.a(x), inplace=True).mul_(m.b(x))), ["silu up down"]),
    "idle dropouts": (
        lambda m, x: x + dropout(m.b(dropout(silu(m.a(x)), 0.0)), 0.5, False),
        ["silu down residual"],
    ),
    "up first": (up_first, ["gelu up down"]),
    "no last layer": (lambda m, x: silu(m.a(x)) * m.b(x), ["silu up"]),
    "only a residual": (lambda m, x: m.a(x) + x, ["down residual"]),
    "four layers": (lambda m, x: m.a(x) * m.b(x) * m.c(x) * m.d(x), ["3 projections"]),
    "checkpoint": (checkpointed, ["silu down"]),
    "selective checkpoint": (partial(checkpointed, context_fn=SAVES_PRODUCTS), []),
    "vmap": (lambda m, x: torch.vmap(lambda x: m.b(silu(m.a(x))))(x), []),
    "tangent": (tangent, []),
    "unknown activation": (lambda m, x: m.c(m.a(x).tanh() * m.b(x)), ["2 projections"]),
    "nearly silu": (lambda m, x: m.b((y := m.a(x)) * (1.01 * y).sigmoid()), []),
    "no slope": (lambda m, x: m.b((y := m.a(x)) * y.detach().sigmoid()), []),
    "one bias": (lambda m, x: m.c(silu(m.a(x)) * m.unbiased(x)), []),
    "unaligned": (lambda m, x: torch.cat([m.a(x), m.odd(x)], -1), []),
    "broadcast residual": (lambda m, x: m.a(x) + x[0], []),
    "scaled residual": (lambda m, x: torch.add(m.a(x), x, alpha=2), []),
    "wider residual": (lambda m, x: m.a(x) + x.float(), []),
    "residual before a norm": (lambda m, x: torch.layer_norm(m.a(x) + x, [WIDTH]), []),
    "halves of the batch": (halves_of_the_batch, []),
    "sums used again": (sums_used_again, []),
    "hidden used again": (hidden_used_again, []),
    "last layer without grad": (last_layer_without_grad, ["silu"]),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_is_proved_is_fused(case):
    function, fused = CASES[case]
    model, x, backend = Layers(function).bfloat16(), inputs(), Backend("checkpoint" in case)
    wanted = in_fp32(model, x)
    accelerate(model)
    assert_close(step(model, compiled(model, backend), x), wanted)
    assert backend.graphs == [fused]


@pytest.mark.parametrize(
    "function",
    [input_changed, input_changed_by_a_flag, lambda m, x: m.b(dropout(silu(m.a(x)), 0.5))],
)
def test_a_mutation_or_a_dropout_is_not_crossed(function):
    model, backend = Layers(function).bfloat16(), Backend(differentiates=False)
    accelerate(model)
    with torch.no_grad():
        compiled(model, backend)(inputs())
    assert backend.graphs == [[]]


def test_autocast_may_start_inside_the_graph():
    def function(m, x):
        before = m.a(x)
        with torch.autocast("cpu", torch.bfloat16):
            inside = m.d(silu(m.b(x)) * m.c(x))
        return inside * m.unbiased(relu(before))

    model, x, backend = Layers(function), inputs(dtype=torch.float32), Backend()
    wanted = step(model, model, x)
    accelerate(model)
    assert_close(step(model, compiled(model, backend), x), wanted)
    assert backend.graphs == [["silu up down"]]


def test_one_graph_serves_every_number_of_rows():
    model, backend = Layers(size_read).bfloat16(), Backend()
    accelerate(model)
    run = compiled(model, backend, dynamic=True)
    for x in (inputs(4, 5), inputs(6, 7)):
        assert_close(step(model, run, x), in_fp32(model, x))
    assert backend.graphs == [["silu down"]]


def test_a_formula_is_proved_again_when_its_constant_changes():
    model = Layers(lambda m, x: m.b((y := m.a(x)) * (m.slope * y).sigmoid())).bfloat16()
    accelerate(model)
    run, x = compiled(model, backend := Backend(differentiates=False), dynamic=True), inputs()
    for model.slope, fused in ((1.0, ["silu down"]), (4.0, [])):
        assert_close(step(model, run, x), in_fp32(model, x))
        assert backend.graphs[-1] == fused


def test_the_options_are_followed_and_an_earlier_pass_is_kept():
    model, backend, seen = Block().bfloat16(), Backend(differentiates=False), []
    config.pre_grad_custom_pass = seen.append
    run, x = compiled(model, backend), inputs()
    for part, options in (
        (model, {}),
        (model.down, {"fuse": False}),
        (model, {"fuse": False}),
        (model, {"batch_invariant": True}),
        (model, {"enabled": False}),
    ):
        accelerate(part, **options)
        run(x)
    assert backend.graphs == [BLOCK, [], [], [*GATED, "gelu_erf down"], []]
    assert len(seen) == 5


def test_inductor_and_its_caches_tell_fused_from_unfused():
    model, x = Layers(lambda m, x: m.c(silu(m.a(x)) * m.b(x))).bfloat16(), inputs()
    model.requires_grad_(False).c.weight.requires_grad_()  # fused, it has no C++ to compile
    wanted = in_fp32(model, x)
    fused = {"fused_linear_saving": 1, "fused_linear": 2, "activation_gradient": 1}
    for turn, fuse in enumerate((True, False, True)):
        accelerate(model, fuse=fuse)
        counters.clear()
        run = compiled(model, "inductor", options={"compile_threads": 1})
        got, sources = run_and_get_code(step, model, run, x)
        assert_close(got, wanted)
        assert ops_called("\n".join(sources)) == (fused if fuse else {})
        assert turn < 2 or counters["aot_autograd"]["autograd_cache_hit"] == 1
