"""What a comparison's file says of the machine that it was measured on."""

from dataclasses import asdict
from typing import Any

import torch

from harness.gpu.device import current_device
from harness.lab.timing.machine import describe_machine
from harness.storage.regime import Regime
from harness.storage.results import Machine
from harness.storage.tuning_table import default_path


def conditions(tiny: bool, **versions: str) -> dict[str, Any] | None:
    """None if it needs a GPU, and PyTorch sees none."""
    if not (tiny or torch.cuda.is_available()):
        return None
    if tiny:
        found = Machine(gpu="the CPU, at toy sizes")
    else:
        found = describe_machine(current_device(), Regime.BURST)
    return {name: value for name, value in asdict(found).items() if value} | {
        "regime": "interleaved",
        "torch": str(torch.__version__),
        **versions,
        "tuning_table": default_path().exists(),
    }
