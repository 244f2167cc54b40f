"""`accelerate`."""

from torch import nn

from harness.torch import builds, layers
from harness.torch.fusion import ahead, blocks
from harness.torch.models import adapter as formats
from harness.torch.models import wrappers
from harness.torch.models.registration import register
from harness.torch.switching import ADAPTERS, Mode, switch

ADAPTERS += [formats.adapter, layers.adapter, blocks.adapter]
register()


def accelerate(
    model: nn.Module, enabled: bool = True, *, fuse: bool = True, batch_invariant: bool = False
) -> nn.Module:
    """Puts the model's products on our kernels, in place, and returns it.

    `fuse` joins each to the arithmetic round it. With `batch_invariant`, a row's bits depend only
    on that row and the weights. `enabled=False` undoes it all. See docs/your-model.md.
    """
    mode = Mode(bool(fuse), bool(batch_invariant)) if enabled else None
    for module in model.modules():
        earlier = getattr(type(module), "forward", None)  # a TorchScript module has none
        if switch(module, mode):
            wrappers.rebind(module, earlier)
        formats.settle(module, enabled)
        if not enabled:
            builds.WAITING.pop(id(module), None)
            ahead.WAITING.pop(id(module), None)
    if enabled:
        ahead.start_forward_builds()
        builds.start_forward_builds()
    return model
