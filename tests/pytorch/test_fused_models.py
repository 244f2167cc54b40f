"""Real models compute the same function once they are rewritten. It downloads two of them."""

import copy
import os

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")
transformers = pytest.importorskip("transformers")

from fused_blocks import assert_as_close  # noqa: E402

from harness.torch import accelerate  # noqa: E402


def pretrained(family, name):
    try:
        return family.from_pretrained(name).eval()
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs {name}, from Hugging Face")


def compare(model, inputs, launches, gradients_of, **options):
    """Gives the keys of the forward pass's launches."""
    theirs = model.bfloat16()
    ours, exact = accelerate(copy.deepcopy(theirs)), copy.deepcopy(theirs).float()
    results, forward = [], None
    for each in (ours, theirs, exact):
        for name, parameter in each.named_parameters():
            parameter.requires_grad_(
                gradients_of in name and "k_proj.bias" not in name and "key.bias" not in name
            )
        given = {k: x.to(each.dtype) if x.is_floating_point() else x for k, x in inputs.items()}
        out = each(**given, **options)[0]
        forward = forward or [*launches]
        loss = out.float().log_softmax(-1)[..., :7].sum()
        wanted = [x for x in each.parameters() if x.requires_grad]
        gradients = [
            x for x in torch.autograd.grad(loss, wanted, allow_unused=True) if x is not None
        ]
        results.append([out, torch.cat([x.flatten() for x in gradients])])
    assert_as_close(*results)
    return forward


def count(keys, *parts):
    return [sum(part in key for key in keys) for part in parts]


def test_distilgpt2(launches):
    model = pretrained(transformers.AutoModel, "distilbert/distilgpt2")
    tokens = torch.randint(20000, (1, 16), generator=torch.manual_seed(0))
    keys = compare(model, {"input_ids": tokens}, launches, "h.5.")
    assert count(keys, "bias_gelu ", " C=", "gelu_erf") == [6, 12, 0]


def test_vit(launches):
    model = pretrained(transformers.AutoModel, "google/vit-base-patch16-224")
    coarse = torch.randn(1, 3, 12, 12, generator=torch.manual_seed(0))
    image = torch.nn.functional.interpolate(coarse, 64, mode="bicubic")
    keys = compare(
        model, {"pixel_values": image}, launches, "layers.11.", interpolate_pos_encoding=True
    )
    assert count(keys, "bias_gelu_erf ", " C=", "B3=", "bias_gelu ") == [12, 24, 12, 0]


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_lora_adds_in_its_gemm_and_casts_no_input_twice(dropout, launches):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    base = transformers.AutoModel.from_config(
        transformers.LlamaConfig(**DECODER), dtype=torch.bfloat16
    )
    options = {"target_modules": "all-linear", "init_lora_weights": False, "lora_dropout": dropout}
    theirs = peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=32, **options)).train()
    ours, exact = accelerate(copy.deepcopy(theirs)), copy.deepcopy(theirs).float()
    x, results, casts = torch.randn(2, 24, 64).bfloat16().requires_grad_(), [], []
    for model in (ours, theirs, exact):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=model is not exact):
            out = model(inputs_embeds=x.float() if model is exact else x)[0]
        casts.append(sum(node.name() == "ToCopyBackward0" for node in nodes_of(out.grad_fn, set())))
        trained = [x, *(own for own in model.parameters() if own.requires_grad)]
        gradients = torch.autograd.grad(out[..., :7].sum(), trained)
        results.append([out, torch.cat([own.flatten().float() for own in gradients])])
    assert_as_close(*results)
    assert sum(" C=" in key for key in launches) == 7
    assert casts[1] - casts[0] == 7 * (1 if dropout else 3)  # one is of a weight


def nodes_of(node, seen):
    if node is not None and node not in seen:
        seen.add(node)
        for parent, _ in node.next_functions:
            nodes_of(parent, seen)
    return seen


SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "pad_token_id": 0}
SMALL |= {"num_hidden_layers": 1, "vocab_size": 64}
DECODER = SMALL | {"num_key_value_heads": 1, "head_dim": 32}


@pytest.mark.parametrize(
    ("family", "sizes", "products"),
    [
        ("llama", DECODER, 4),
        ("qwen2", DECODER, 4),
        ("qwen3", DECODER, 4),
        ("gemma2", DECODER, 4),
        ("phi3", DECODER, 4),
        ("gpt_neox", SMALL, 4),
        ("opt", SMALL | {"ffn_dim": 96, "word_embed_proj_dim": 64}, 5),
        ("bert", SMALL, 5),
    ],
)
def test_other_architectures(family, sizes, products, launches):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **sizes))
    keys = compare(model.eval(), {"input_ids": torch.randint(1, 64, (2, 24))}, launches, "")
    assert len(keys) == products
