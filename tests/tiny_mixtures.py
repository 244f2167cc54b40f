"""Tiny random mixtures of experts from transformers."""

import torch
import transformers

_COMMON = {
    "vocab_size": 64,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 32,
    "num_experts_per_tok": 2,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
FAMILIES = {
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32},
    "mixtral": {"num_local_experts": 4},
    "deepseek_v3": {
        "n_routed_experts": 4,
        "moe_intermediate_size": 32,
        "first_k_dense_replace": 0,
        "n_group": 1,
        "topk_group": 1,
        "kv_lora_rank": 16,
        "q_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 16,
    },
    "gpt_oss": {"num_local_experts": 4, "head_dim": 32},
}


def mixture(family, dtype=torch.bfloat16, implementation="eager", **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_COMMON | FAMILIES[family] | changes)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=dtype, experts_implementation=implementation
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("proj_bias"):  # which start as zeros
                parameter.normal_()
    return model.eval()


def experts_of(model, layer=0):
    return model.model.layers[layer].mlp.experts


def routed(tokens, hidden=64, dtype=torch.bfloat16, device="cpu", experts=4):
    """The three arguments of a module of experts. The inputs are large enough to be clamped."""
    generator = torch.Generator().manual_seed(tokens)
    x = 4 * torch.randn(tokens, hidden, generator=generator)
    weights, ids = torch.randn(tokens, experts, generator=generator).softmax(1).topk(2)
    return x.to(device, dtype), ids.to(device), weights.to(device, dtype)


def difference(found, expected):
    assert found.shape == expected.shape
    return float((found.detach().double() - expected.detach()).norm() / expected.detach().norm())
