"""Which of a model's layers run on our kernels, and why the others do not."""

from collections import Counter, defaultdict
from collections.abc import Callable

import torch
from torch import nn

from harness.torch.eager import refusal
from harness.torch.layers import linear_base
from harness.torch.listeners import LISTENERS, REACHED
from harness.torch.models.adapter import format_of
from harness.torch.models.format import Format, prepared_of
from harness.torch.models.registration import is_selected
from harness.torch.models.wrappers import is_hidden
from harness.torch.switching import is_accelerated, mode_of

_NO_PRODUCTS = (nn.Embedding, nn.EmbeddingBag, nn.modules.conv._ConvNd)


def coverage(model: nn.Module, step: Callable[[], object] | None = None) -> dict[str, str]:
    """By name, each linear layer and each other holder of matrices: "reached", or why it is not.

    `step` is run once, eagerly, and the answers are then what happened to its calls. Without it
    they are what the layers and their weights show, under the autocast that is on now.
    """
    calls = None if step is None else _calls_in(step)
    projections = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    verdicts = {}
    for name, module in model.named_modules():
        if format := format_of(module):
            if format.is_reported:
                verdicts[name] = _of_format(module, format, calls)
        elif not linear_base(type(module)):
            if _holds_matrices(module):
                verdicts[name] = f"{type(module).__name__} holds matrices, but is no linear layer"
        elif calls and calls[module]:
            verdicts[name] = _summary(calls[module])
        elif module in projections:
            verdicts[name] = "its parent uses the weight without calling the layer"
        elif obstacle := _obstacle(module):
            verdicts[name] = obstacle
        else:
            verdicts[name] = _by_weight(module) if step is None else "not called"
    return verdicts


def _calls_in(step: Callable[[], object]) -> dict[nn.Module, Counter[str]]:
    calls: dict[nn.Module, Counter[str]] = defaultdict(Counter)

    def note(module: nn.Module, verdict: str, is_fused: bool) -> None:
        calls[module][verdict] += 1

    LISTENERS.append(note)
    try:
        with torch.compiler.set_stance("force_eager"):
            step()
    finally:
        LISTENERS.remove(note)
    return calls


def _of_format(
    module: nn.Module, format: Format, calls: dict[nn.Module, Counter[str]] | None
) -> str:
    if calls and calls[module]:
        return _summary(calls[module])
    if not (is_accelerated(module) or is_selected(module)):
        return "not switched on"
    if is_hidden(module) and not is_selected(module):
        return "its `forward` was replaced on the instance"
    prepared = prepared_of(module, format)
    if prepared and prepared.obstacle:
        return prepared.obstacle
    if calls is not None:
        return "not called"
    return format.obstacle(module, None, mode_of(module).batch_invariant) or REACHED


def _summary(outcomes: Counter[str]) -> str:
    if len(outcomes) == 1:
        return next(iter(outcomes))
    total = outcomes.total()
    return "; ".join(f"{count} of {total} calls {why}" for why, count in outcomes.most_common())


def _holds_matrices(module: nn.Module) -> bool:
    if isinstance(module, (*_NO_PRODUCTS, nn.utils.parametrize.ParametrizationList)):
        return False
    parameters = (p for p in module.parameters(recurse=False) if not nn.parameter.is_lazy(p))
    return any(p.ndim >= 2 and min(p.shape) > 1 for p in parameters)


def _obstacle(layer: nn.Module) -> str | None:
    kind = type(layer)
    if not is_accelerated(layer):
        is_inherited = kind.forward is linear_base(kind).forward
        return "not switched on" if is_inherited else f"{kind.__name__} has a `forward` of its own"
    return "its `forward` was replaced on the instance" if is_hidden(layer) else None


def _by_weight(layer: nn.Module) -> str:
    weight = next(layer.parameters(), None) if "weight" not in layer._parameters else layer.weight
    if weight is None or nn.parameter.is_lazy(weight) or weight.is_meta:
        return "its weight is not loaded yet, so only a `step` can tell"
    is_invariant = mode_of(layer).batch_invariant
    return refusal(isinstance(layer, nn.Linear), weight, weight, None, is_invariant) or REACHED
