"""transformers' experts and quantised layers under `accelerate`, beside their dense weights."""

import copy
from functools import partial

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

import quantised_models as models  # noqa: E402
from calls import BF16, DEVICE, captured, compile_together, peak_bytes  # noqa: E402
from tiny_mixtures import difference, experts_of, mixture, routed  # noqa: E402

from harness.torch import accelerate, coverage  # noqa: E402

MANY_TOKENS = 2048  # so that they, and not the weights' gradients, set the peak
SIZES = {
    "qwen3_moe": {"hidden_size": models.HIDDEN, "moe_intermediate_size": models.WIDTH},
    "gpt_oss": {"hidden_size": models.HIDDEN, "intermediate_size": models.WIDTH},
}
# What builds it, how it takes `routed`'s results, and how far it may be. fp8 rounds the inputs.
QUANTISED = {
    "fp8 layer": (models.fp8_linear, lambda x, *_: (x,), 0.05),
    "fp8 experts": (models.fp8_experts, lambda *inputs: inputs, 0.08),
    "mxfp4": (partial(models.mxfp4_block, DEVICE), lambda x, *_: (x[None],), 0.02),
    "gptq": (partial(models.int4_linear, "gptq"), lambda x, *_: (x,), 0.01),
    "awq": (partial(models.int4_linear, "awq"), lambda x, *_: (x,), 0.01),
    "compressed-tensors": (models.compressed_model, lambda x, *_: (x,), 0.01),
}


def inputs(tokens=33):
    return routed(tokens, models.HIDDEN, device=DEVICE)


def experts(family, implementation="eager"):
    return experts_of(mixture(family, implementation=implementation, **SIZES[family])).to(DEVICE)


def quantised(name):
    build, arrange, tolerance = QUANTISED[name]
    module, dense = (own.to(DEVICE) for own in build())
    return accelerate(module), dense, arrange(*inputs()), tolerance


def step(module, x, ids, weights):
    x, weights = (tensor.detach().requires_grad_() for tensor in (x, weights))
    out = module(x, ids, weights)
    return out, *torch.autograd.grad(out, [x, weights, *module.parameters()], x.detach())


def output(module, arguments):
    with torch.no_grad():
        out = module(*arguments)
    return out[0] if isinstance(out, tuple) else out


def compiled(module):
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, backend="aot_eager")


def is_reached(module, run):
    return [why for name, why in coverage(module, run).items() if name != "router"] == ["reached"]


@pytest.fixture(scope="module", autouse=True)
def built(device):
    def train(module, arguments):
        with torch.autograd.set_multithreading_enabled(False):  # or one thread runs every backward
            step(module, *arguments)

    jobs = [partial(train, accelerate(experts(family)), inputs()) for family in SIZES]
    jobs.append(partial(train, accelerate(experts("qwen3_moe")), inputs(MANY_TOKENS)))
    jobs.append(partial(output, accelerate(experts("qwen3_moe")), inputs()))
    for module, _, arguments, _ in map(quantised, ("fp8 layer", "fp8 experts", "mxfp4", "gptq")):
        jobs.append(partial(output, module, arguments))
    compile_together(jobs)


@pytest.mark.parametrize("family", SIZES)
def test_experts_train_eagerly_and_compiled_under_autocast(family):
    ours, (x, ids, weights) = experts(family), inputs()
    master = copy.deepcopy(ours).float()
    # In bf16, a sum beside gpt-oss's limit may fall on the other side, and have no gradient there.
    x = x / 4
    expected = step(master, x.float(), ids, weights.float())
    assert is_reached(accelerate(ours), lambda: step(ours, x, ids, weights))
    found = step(ours, x, ids, weights)
    with torch.autocast(DEVICE, BF16):
        under_autocast = step(compiled(accelerate(master)), x.float(), ids, weights)
    for one, other, wanted in zip(found, under_autocast, expected, strict=True):
        assert difference(one, wanted) < 0.02
        assert difference(other, one.double()) < 0.001


def test_experts_skip_marked_ids_in_a_graph_and_need_no_more_memory():
    theirs, (x, ids, weights) = experts("qwen3_moe", "grouped_mm"), inputs()
    ours = accelerate(copy.deepcopy(theirs))
    replay = captured(partial(output, ours, (x, ids, weights)))
    ids[::2, 0] = theirs.num_experts
    assert difference(replay(), output(theirs, (x, ids, weights))) < 0.02
    many = inputs(MANY_TOKENS)
    assert difference(*(step(module, *many)[1] for module in (ours, theirs))) < 0.02
    peaks = [peak_bytes(partial(step, module, *many)) for module in (ours, theirs)]
    assert peaks[0] <= peaks[1]


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_module_eagerly_and_compiled(name):
    module, dense, arguments, tolerance = quantised(name)
    assert is_reached(module, lambda: output(module, arguments))
    found = output(module, arguments)
    assert difference(found, output(dense, arguments)) < tolerance
    assert torch.equal(output(compiled(module), arguments), found)


def test_a_packed_copy_follows_a_new_state_dict_in_a_graph_and_a_move():
    layer, _, arguments, tolerance = quantised("gptq")
    other, dense = (own.to(DEVICE) for own in models.int4_linear("gptq", seed=1))
    expected = output(dense, arguments)
    replay = captured(partial(output, layer, arguments))
    layer.load_state_dict(other.state_dict())
    assert difference(replay(), expected) < tolerance
    assert coverage(layer.cpu()) == {"": "on the cpu device"}
    assert is_reached(layer.to(DEVICE), lambda: output(layer, arguments))
    assert difference(output(layer, arguments), expected) < tolerance
