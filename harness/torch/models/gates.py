"""Tells which of `moe`'s gates a module's `_apply_gate` computes, by running it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from harness.ops.moe import GPT_OSS
from harness.spec.epilogue.clamped_swish import SLOPE
from harness.torch.fusion.activations import activation_of
from harness.torch.models.format import Declined
from harness.torch.models.prepared import Prepared
from harness.torch.twins.reference import ACTIVATIONS

Gate = tuple[str | None, bool, float | None]  # `moe`'s activation, interleaved and limit

_FAR = 1e12  # beyond any clamp that a 16-bit model could meet
_UNKNOWN = "its gate is not one that our kernels compute"


class _Settings:
    """Stands for the module. It gives out numbers and known activations, and nothing learnt."""

    def __init__(self, module: nn.Module, prepared: Prepared) -> None:
        self.__module, self.__prepared = module, prepared

    def __getattr__(self, name: str) -> Any:
        if isinstance(getattr(self.__module, name), Tensor):
            raise Declined(f"its gate uses the tensor `{name}`")
        value = self.__prepared.read(self.__module, name)
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, nn.Module):
            self.__prepared.watch_hooks(value)
            if self.__prepared.is_hooked or "forward" in vars(value):
                raise Declined(f"its `{name}` has a hook")
        if (activation := activation_of(value)) is None:
            raise Declined(f"its `{name}` is not an activation that our kernels compute")
        return ACTIVATIONS[activation]


def gate_of(module: Any, prepared: Prepared, width: int) -> Gate:
    """`width` is an expert's intermediate size."""
    if "_apply_gate" in vars(module):
        raise Declined("its `_apply_gate` was replaced on the instance")
    settings = _Settings(module, prepared)
    gate, up = _probes(width)
    for is_interleaved in (False, True):
        sums = torch.stack([gate, up], 2 if is_interleaved else 1).flatten(1)
        try:
            found = type(module)._apply_gate(settings, sums)
        except Declined:
            raise
        except Exception as error:  # whatever it needs, we cannot give it
            raise Declined(_UNKNOWN) from error
        if isinstance(found, Tensor) and (found.shape, found.dtype) == (gate.shape, gate.dtype):
            for activation, limit, expected in _candidates(gate, up, found):
                if torch.allclose(found, expected, rtol=1e-7, atol=1e-9):
                    return activation, is_interleaved, limit
    raise Declined(_UNKNOWN)


def _probes(width: int) -> tuple[Tensor, Tensor]:
    """Every pair of some values. The first two rows show where the up is clamped."""
    options: dict[str, Any] = {"dtype": torch.float64, "device": "cpu"}
    sizes = torch.tensor([0.03, 0.4, 0.9, 1.7, 2.6, 4.1, 6.5, 11, 90, 1e4, _FAR], **options)
    pairs = torch.cartesian_prod(*[torch.cat([sizes, -sizes])] * 2)
    places = torch.arange((-(-len(pairs) // width) + 1) * width, device="cpu") % len(pairs)
    far = torch.tensor([[_FAR, 0], [_FAR, _FAR]], **options).repeat_interleave(width, 0)
    gate, up = torch.cat([far, pairs[places]]).T
    return gate.reshape(-1, width), up.reshape(-1, width)


def _candidates(
    gate: Tensor, up: Tensor, found: Tensor
) -> Iterator[tuple[str | None, float | None, Tensor]]:
    for name, activation in ACTIVATIONS.items():
        yield name, None, activation(gate) * up
    limit = float((found[1, 0] / found[0, 0] - 1).float())
    if 0 < limit <= _FAR:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
        yield GPT_OSS, limit, gate * torch.sigmoid(SLOPE * gate) * (up + 1)
