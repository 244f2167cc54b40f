"""Generating and training, each as a step that gives the same result every time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.comparison.workload import Result, Workload


class _Dictated:
    """A logits processor. Rounding may change which token comes first, and all that follows it."""

    def __init__(self, text: Tensor) -> None:
        self._text = text

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        token = self._text[:, input_ids.shape[1], None]
        return torch.zeros_like(scores).scatter_(1, token, 1.0)


def generation(title: str, model: Any, prompt: Tensor, count: int) -> Workload:
    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    options |= {"use_cache": True, "num_beams": 1}  # whatever its config says
    options |= {"pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    generate = partial(model.generate, prompt, attention_mask=torch.ones_like(prompt), **options)
    # Ids from the prompt are in the vocabulary.
    text = torch.cat([prompt, prompt.flip(1).repeat(1, count)[:, :count]], 1)

    def step() -> Result:
        return [generate().logits[0]], []

    def checked() -> Result:
        return list(generate(logits_processor=[_Dictated(text)]).logits), []

    return Workload(title, model, step, checked)


def training(
    title: str, model: Any, forward: Callable[[], tuple[Tensor, Tensor]], autocast: bool = True
) -> Workload:
    """`forward` gives the loss, and the output that it is of.

    At a rate of 0, AdamW does all its work and changes no weight.
    """
    trained = [p for p in model.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=0.0, fused=True)
    casting = partial(torch.autocast, trained[0].device.type, torch.bfloat16)

    def step() -> Result:
        optimiser.zero_grad()
        with casting(enabled=autocast):
            loss = forward()[0]
        loss.backward()
        optimiser.step()
        return [loss.detach()], []

    def checked(autocast: bool = autocast) -> Result:
        optimiser.zero_grad()
        with casting(enabled=autocast):
            loss, output = forward()
        loss.backward()
        return [loss.detach(), output.detach()], [p.grad for p in trained if p.grad is not None]

    return Workload(title, model, step, checked, exact=partial(checked, autocast=False))


def with_loss(model: Any, **batch: Any) -> Callable[[], tuple[Tensor, Tensor]]:
    """A `forward` for a model that works out its own loss from the batch's labels."""

    def forward() -> tuple[Tensor, Tensor]:
        output = model(**batch)
        return output.loss, output.logits

    return forward
