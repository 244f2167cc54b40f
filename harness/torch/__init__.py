"""`harness.matmul` in a PyTorch model. docs/your-model.md has the steps."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "harness.torch needs PyTorch 2.11 or newer: in the checkout, run `pip install "
        "'.[cu13,torch]'`. That brings CUDA 13, so with a driver older than 580, install a PyTorch "
        "built for CUDA 12.8 or 12.9 instead",
        name="torch",
    )

from harness.ops.packed_weight import allow_in_torch_load
from harness.torch.acceleration import accelerate
from harness.torch.functions import grouped_matmul, linear, matmul, moe, quantize
from harness.torch.reach import coverage
from harness.torch.recording import record

__all__ = [
    "accelerate",
    "coverage",
    "grouped_matmul",
    "linear",
    "matmul",
    "moe",
    "quantize",
    "record",
]

allow_in_torch_load()
