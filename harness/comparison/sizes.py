"""A config with fewer layers, or with toy widths. Each family has its own names for them."""

from typing import Any

Settings = dict[str, Any]  # as in a config.json

_DEPTHS = (
    "num_hidden_layers", "num_layers", "n_layer", "n_layers",
    "encoder_layers", "decoder_layers", "num_decoder_layers",
)  # fmt: skip
_NAMING_LAYERS = ("out_features", "out_indices", "stage_names")  # their defaults follow the depth
_TOY = {
    64: "hidden_size d_model n_embd dim word_embed_proj_dim",
    96: "intermediate_size intermediate_size_mlp d_ff n_inner hidden_dim ffn_dim encoder_ffn_dim "
    "decoder_ffn_dim",
    4: "num_attention_heads num_key_value_heads num_heads n_head n_heads encoder_attention_heads "
    "decoder_attention_heads",
    16: "head_dim d_kv qk_rope_head_dim qk_nope_head_dim v_head_dim max_source_positions",
    32: "moe_intermediate_size shared_expert_intermediate_size q_lora_rank kv_lora_rank image_size",
    8: "num_experts num_local_experts n_routed_experts patch_size",
    2: "num_experts_per_tok n_group",
    1: "topk_group first_k_dense_replace",
    128: "vocab_size",
}


def depth(config: Any) -> int | None:
    """Of the deepest stack. None if it has stages of several widths, which cannot be cut."""
    known = config.to_dict()
    depths = [known[key] for key in _DEPTHS if isinstance(known.get(key), int)]
    return max(depths) if depths and "depths" not in known else None


def with_layers(settings: Settings, config: Any, layers: int) -> Settings:
    """`config` is what `settings` make, and so knows the defaults too."""
    known, whole = config.to_dict() | settings, depth(config)
    cut = {key: min(known[key], layers) for key in _DEPTHS if isinstance(known.get(key), int)}
    for key, value in settings.items():
        if isinstance(value, list) and len(value) == whole and "layer" in key:
            cut[key] = value[:layers]
    return {key: value for key, value in settings.items() if key not in _NAMING_LAYERS} | cut


def with_toy_widths(settings: Settings, config: Any) -> Settings:
    known = config.to_dict() | settings
    sizes = {key: size for size, keys in _TOY.items() for key in keys.split()}
    sizes |= {key: 0 for key in known if key.endswith("_token_id")}
    toy = {key: size for key, size in sizes.items() if isinstance(known.get(key), int)}
    stages = {"depths": [1] * len(known["depths"])} if known.get("depths") else {}
    return settings | stages | {key: min(size, known[key]) for key, size in toy.items()}
