"""What people usually do with each kind of model."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from harness.comparison.building import DECODER, ENCODER, ENCODER_DECODER, VISION, Built
from harness.comparison.request import Request
from harness.comparison.steps import generation, training, with_loss
from harness.comparison.workload import Result, Workload
from harness.spec.errors import InputError

_PROMPT, _NEW_TOKENS = 128, 16
_TARGET = 128  # the tokens that an encoder-decoder's decoder reads
_CHECKED_LOGITS = 512  # of a prefill's last tokens
_IMAGE, _TOY_IMAGE = 224, 32  # for a config that takes any size


def usual_workloads(built: Built, request: Request) -> list[Workload]:
    return _BY_KIND[built.kind](_Maker(built, request))


class _Maker:
    def __init__(self, built: Built, request: Request) -> None:
        self.title, self.model, self.config = built.title, built.model, built.model.config
        self.request = request

    def size(self, usual: int) -> int:
        return usual.bit_length() if self.request.tiny else usual

    def batch(self, usual: int) -> int:
        return self.request.batch or self.size(usual)

    def tokens(self, batch: int, length: int) -> Tensor:
        return torch.randint(self.config.vocab_size, (batch, length), device=self.request.device)

    def length(self, usual: int, spare: int = 0) -> int:
        """An index past a table of positions would fault the GPU."""
        names = ("max_position_embeddings", "max_target_positions")
        positions = next(filter(None, (getattr(self.config, name, None) for name in names)), -1)
        length = self.request.tokens or self.size(usual)
        if positions < 0 or length + spare <= positions:
            return length
        if self.request.tokens and length > positions:
            raise InputError(f"it has {positions} positions: lower --tokens")
        return positions - spare

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.request.device, dtype=torch.bfloat16)

    def one_pass(self, sizes: str, labels: Tensor | None = None, **batch: Any) -> list[Workload]:
        """Forward only, or a training step. With no labels, the loss is of a random target."""
        model = self.model

        @torch.no_grad()
        def step() -> Result:
            return [model(**batch)[0]], []

        def regression() -> tuple[Tensor, Tensor]:
            output = model(**batch)[0]
            return (output.float() - target).square().mean(), output

        if not self.request.train:
            workload = Workload(f"{self.title}, forward pass of {sizes}", model, step)
        else:
            if labels is None:
                target = self.normal(*step()[0][0].shape)
            forward = regression if labels is None else with_loss(model, labels=labels, **batch)
            workload = training(f"{self.title}, training step of {sizes}", model, forward, False)
        return [replace(workload, inputs=[x for x in batch.values() if isinstance(x, Tensor)])]


def _decoder(make: _Maker) -> list[Workload]:
    model = make.model
    if make.request.train:
        ids = make.tokens(make.batch(4), make.length(1024))
        return make.one_pass(_counted(ids), ids, input_ids=ids, use_cache=False)
    count = make.size(_NEW_TOKENS)
    prompt = make.tokens(make.batch(1), make.length(_PROMPT, spare=count))
    tokens = make.tokens(make.batch(1), make.length(2048))
    can_skip_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    @torch.no_grad()
    def prefill(kept: int = 1) -> Result:
        options = {"logits_to_keep": kept} if can_skip_logits else {}
        return [model(tokens, use_cache=True, **options).logits], []

    title = f"{make.title}, generating {count} tokens after {_counted(prompt, '')}"
    return [
        generation(title, model, prompt, count),
        Workload(
            f"{make.title}, prefill of {_counted(tokens)}",
            model,
            prefill,
            checked=lambda: prefill(_CHECKED_LOGITS),
        ),
    ]


def _encoder(make: _Maker) -> list[Workload]:
    tokens = make.tokens(make.batch(32), make.length(512))
    return make.one_pass(_counted(tokens), input_ids=tokens)


def _encoder_decoder(make: _Maker) -> list[Workload]:
    config, batch = make.config, make.batch(8)
    if make.model.main_input_name == "input_features":
        frames = 2 * config.max_source_positions  # the only length that Whisper takes
        source = {"input_features": make.normal(batch, config.num_mel_bins, frames)}
        target, sizes = make.tokens(batch, make.length(_TARGET)), f"{batch} clips"
    else:
        tokens = make.tokens(batch, make.length(512))
        source, sizes = {"input_ids": tokens}, _counted(tokens)
        target = make.tokens(batch, min(make.size(_TARGET), tokens.shape[1]))
    sizes += f", to {target.shape[1]} tokens each"
    return make.one_pass(sizes, target, **source, decoder_input_ids=target, use_cache=False)


def _vision(make: _Maker) -> list[Workload]:
    side = getattr(make.config, "image_size", _TOY_IMAGE if make.request.tiny else _IMAGE)
    height, width = (side, side) if isinstance(side, int) else side
    images = make.normal(make.batch(32), make.config.num_channels, height, width)
    return make.one_pass(f"{len(images)} images of {height}x{width}", pixel_values=images)


def _counted(tokens: Tensor, unit: str = " tokens") -> str:
    batch, length = tokens.shape
    return f"{batch}x{length}{unit}" if batch > 1 else f"{length}{unit}"


_BY_KIND: dict[str, Callable[[_Maker], list[Workload]]] = {
    DECODER: _decoder,
    ENCODER: _encoder,
    ENCODER_DECODER: _encoder_decoder,
    VISION: _vision,
}
