"""What people do with those models, each as a step that gives the same result every time."""

from dataclasses import replace
from importlib import import_module

import torch
import transformers
from architectures import UNPADDED, Scale, decoder, gpt2_small, vit

from harness.comparison.steps import generation, training, with_loss
from harness.comparison.workload import Result, Workload


def llama_generate(new_tokens: int, scale: Scale) -> Workload:
    return _generate("Llama-3-8B", new_tokens, scale)


def qwen3_moe_generate(new_tokens: int, scale: Scale) -> Workload:
    return _generate("Qwen3-30B-A3B", new_tokens, scale)


def _generate(architecture: str, new_tokens: int, scale: Scale) -> Workload:
    name, model = decoder(architecture, scale)
    prompt, count = scale.tokens(model, 1, scale.of(128)), scale.of(new_tokens)
    title = f"{name}, generating {count} tokens after {prompt.numel()}"
    return generation(title, model, prompt, count)


def llama_prefill(length: int, scale: Scale) -> Workload:
    return _prefill("Llama-3-8B", length, scale)


def qwen3_moe_prefill(length: int, scale: Scale) -> Workload:
    return _prefill("Qwen3-30B-A3B", length, scale)


def _prefill(architecture: str, length: int, scale: Scale) -> Workload:
    name, model = decoder(architecture, scale)
    tokens = scale.tokens(model, 1, scale.of(length))

    @torch.no_grad()
    def step() -> Result:
        hidden = model.model(tokens, use_cache=True).last_hidden_state
        return [hidden, model.lm_head(hidden[:, -1:])], []

    return Workload(f"{name}, prefill of {tokens.numel()} tokens", model, step)


def llama_lora(length: int, scale: Scale) -> Workload:
    peft = import_module("peft")  # only this workload needs it
    name, base = decoder("Llama-3-8B", scale)
    # With the usual start, one factor is zero, and so is the other's gradient.
    adapters = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
    model, tokens = peft.get_peft_model(base, adapters), scale.tokens(base, 1, scale.of(length))
    forward = with_loss(model, input_ids=tokens, labels=tokens, use_cache=False)
    return training(f"{name}, LoRA step of {tokens.numel()} tokens", model, forward)


def llama_1b_train(batch: int, scale: Scale) -> Workload:
    name, model = decoder("Llama-3.2-1B", scale, torch.float32)
    tokens = scale.tokens(model, scale.of(batch), scale.of(1024))
    forward = with_loss(model, input_ids=tokens, labels=tokens, use_cache=False)
    return training(f"{name}, training step of {tokens.numel()} tokens", model, forward)


def llama_1b_train_compiled(batch: int, scale: Scale) -> Workload:
    workload = llama_1b_train(batch, scale)
    for layer in workload.model.model.layers:
        layer.compile(backend="eager" if scale.tiny else "inductor")
    return replace(workload, title=f"{workload.title}, compiled")


def qwen3_moe_train(batch: int, scale: Scale) -> Workload:
    """With bf16 weights: autocast skips transformers' experts, so fp32 ones would be far slower."""
    name, model = decoder("Qwen3-30B-A3B", scale)
    tokens = scale.tokens(model, scale.of(batch), scale.of(1024))
    forward = with_loss(model, input_ids=tokens, labels=tokens, use_cache=False)
    title = f"{name}, training step of {tokens.numel()} tokens"
    return training(title, model, forward, autocast=False)


def qwen3_decode(batch: int, scale: Scale) -> Workload:
    """Every step decodes into the last place of a full cache, so no place needs masking."""
    name, model = decoder("Qwen3-8B", scale)
    config, context = model.config, scale.of(1024)
    config._attn_implementation = UNPADDED
    past = transformers.StaticCache(config=config, max_cache_len=context)
    shape = (batch, config.num_key_value_heads, context - 1, config.head_dim)
    for index in range(config.num_hidden_layers):
        past.update(scale.normal(*shape), scale.normal(*shape), index)
    lengths = [layer.cumulative_length for layer in past.layers]
    tokens = scale.tokens(model, batch, 1)
    positions = torch.full_like(tokens, context - 1)
    options = {"backend": "eager"} if scale.tiny else {"mode": "reduce-overhead"}
    compiled = torch.compile(model, fullgraph=True, **options)

    @torch.no_grad()
    def step() -> Result:
        output = compiled(tokens, position_ids=positions, past_key_values=past, use_cache=True)
        torch._foreach_sub_(lengths, 1)
        return [output.logits], []

    title = f"{name}, decoding at batch {batch}, context {context}"
    cached = [tensor for layer in past.layers for tensor in (layer.keys, layer.values)]
    return Workload(title, model, step, inputs=cached)


def vit_inference(batch: int, scale: Scale) -> Workload:
    model = vit(scale, torch.bfloat16)
    images = scale.normal(scale.of(batch), 3, *2 * [model.config.image_size])

    @torch.no_grad()
    def step() -> Result:
        return [model(images).logits], []

    return Workload(f"ViT-B, inference at batch {len(images)}", model, step, inputs=[images])


def vit_train(batch: int, scale: Scale) -> Workload:
    model = vit(scale, torch.float32)
    images = scale.normal(scale.of(batch), 3, *2 * [model.config.image_size], dtype=torch.float32)
    labels = torch.randint(1000, (len(images),), device=scale.device)
    forward = with_loss(model, pixel_values=images, labels=labels)
    return training(f"ViT-B, training step at batch {len(images)}", model, forward)


def gpt2(vocabulary_multiple: int, scale: Scale) -> Workload:
    """GPT-2's own vocabulary is odd, which leaves the rows of its logits unaligned."""
    vocabulary = 101 if scale.tiny else 50257
    vocabulary += -vocabulary % vocabulary_multiple
    model = gpt2_small(vocabulary, scale)
    model.config._attn_implementation = UNPADDED
    tokens, parameters = scale.tokens(model, scale.of(8), scale.of(1024)), list(model.parameters())

    def step() -> Result:
        output = model(tokens, labels=tokens, use_cache=False)
        gradients = torch.autograd.grad(output.loss, parameters)
        return [output.loss.detach(), output.logits.detach()], list(gradients)

    title = f"GPT-2 small, vocabulary {vocabulary}, forward and backward of {tokens.numel()} tokens"
    return Workload(title, model, step)
