"""A model from its config alone: random bf16 weights, and as many layers as fit."""

import json
from bisect import bisect_right
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from harness.comparison.request import Request
from harness.comparison.sizes import Settings, depth, with_layers, with_toy_widths
from harness.spec.errors import InputError, MachineError

DECODER, ENCODER, ENCODER_DECODER, VISION = "decoder", "encoder", "encoder-decoder", "vision"

_TOY_LAYERS = 2
# In bf16 and again in fp32. Training adds the gradients of both, and AdamW's two moments.
_BYTES_A_WEIGHT = {False: 6, True: 16}
_SHARE_FOR_WEIGHTS = 0.65  # of the free memory
_BY_HAND = "call `accelerate` and `coverage` on it yourself, as docs/your-model.md shows"


@dataclass(frozen=True)
class Built:
    title: str
    kind: str
    model: Any
    notes: list[str]  # how it differs from what the config describes


def build(request: Request, free_bytes: float) -> Built:
    settings, notes = _settings(request)
    config = _config(settings)
    kind, family = _kind(config)
    if request.tiny:
        settings = with_toy_widths(settings, config)
    whole = depth(config)

    def with_weights_on(device: str, layers: int) -> Any:
        cut = _config(with_layers(settings, config, layers) if whole else settings)
        with torch.device(device):
            return family.from_config(cut, dtype=torch.bfloat16, trust_remote_code=False)

    def needed(layers: int) -> float:
        weights = sum(p.numel() for p in with_weights_on("meta", layers).parameters())
        return weights * _BYTES_A_WEIGHT[request.train] / _SHARE_FOR_WEIGHTS

    asked = request.layers or (_TOY_LAYERS if request.tiny else whole) or 1
    layers = asked = min(asked, whole or 1)
    if needed(asked) > free_bytes:
        layers = bisect_right(range(1, asked), free_bytes, key=needed)
        if not layers:
            raise MachineError(
                f"at its smallest it needs {needed(1) / 1e9:.1f} GB with its fp32 copy, and "
                f"{free_bytes / 1e9:.1f} GB are free: free the GPU, or lower its config's sizes"
            )
        notes.append(f"is cut to {layers} of its {whole} layers, to fit beside its fp32 copy")
    if request.layers and not whole:
        notes.append("has no single stack of layers, so --layers does not apply")
    torch.manual_seed(0)
    model = with_weights_on(request.device, layers).eval()  # no dropout, so runs can be compared
    if (
        whole
        and layers < whole
        and (lost := _kinds(with_weights_on("meta", whole)) - _kinds(model))
    ):
        notes.append(f"has {', '.join(sorted(lost))} only in the layers that are left out")
    title = f"{request.title}, {layers} layer{'s' * (layers > 1)}" if whole else request.title
    return Built(title, kind, model, [f"{request.title} {note}." for note in notes])


def _kinds(model: Any) -> set[str]:
    return {type(module).__name__ for module in model.modules()}


def _settings(request: Request) -> tuple[Settings, list[str]]:
    settings, notes = json.loads(request.config), []
    quantisation = settings.get("quantization_config")
    config = _config(settings)
    text: Any = getattr(config, "text_config", None)
    if type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder:
        settings = (settings.get("text_config") or {}) | {"model_type": text.model_type}
        notes.append("has several parts, and only its language model is measured")
    if quantisation:
        method = quantisation.get("quant_method") if isinstance(quantisation, dict) else None
        notes.append(
            f"asks for {method or 'some'} quantisation, which transformers applies only when it "
            "loads real weights, so both sides run in bf16: see docs/quantised.md"
        )
    return settings, notes


def _config(settings: Settings) -> Any:
    if (name := settings["model_type"]) not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"transformers {transformers.__version__} has no model of type {name!r}, and a "
            f"repository's own code is never run: upgrade transformers, or {_BY_HAND}"
        )
    # A config can name kernels on the Hub as its implementation. Both sides take the default.
    kept = {
        key: deepcopy(value)
        for key, value in settings.items()
        if key != "quantization_config" and not key.endswith("_implementation")
    }
    try:
        return transformers.CONFIG_MAPPING[name].from_dict(kept)
    except Exception as error:  # each family validates in its own way
        cause = " ".join(str(error).split())
        raise InputError(f"transformers refuses its config ({cause}): mend that setting") from None


def _kind(config: Any) -> tuple[str, Any]:
    """With the class that builds it."""
    key = type(config)
    is_named_causal = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    if config.is_encoder_decoder:
        if key in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
            return ENCODER_DECODER, transformers.AutoModelForSeq2SeqLM
        if config.model_type == "whisper":
            return ENCODER_DECODER, transformers.AutoModelForSpeechSeq2Seq
    elif key in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and (
        is_named_causal or key not in transformers.MODEL_FOR_MASKED_LM_MAPPING
    ):
        return DECODER, transformers.AutoModelForCausalLM
    elif key in transformers.MODEL_MAPPING and not config.sub_configs:
        takes = getattr(transformers.MODEL_MAPPING[key], "main_input_name", None)
        if takes == "input_ids" and hasattr(config, "vocab_size"):
            return ENCODER, transformers.AutoModel
        if takes == "pixel_values" and hasattr(config, "num_channels"):
            return VISION, transformers.AutoModel
    raise InputError(
        f"no inputs are known for a model of type {config.model_type!r}, only for text models, "
        f"image encoders and Whisper: {_BY_HAND}"
    )
