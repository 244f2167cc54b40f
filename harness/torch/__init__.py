"""`harness.matmul` in a PyTorch model. docs/your-model.md has the steps."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "harness.torch needs PyTorch: pip install 'gemm-staircase[torch]'", name="torch"
    )

from harness.torch.functions import linear, matmul
from harness.torch.layers import accelerate
from harness.torch.recording import record

__all__ = ["accelerate", "linear", "matmul", "record"]
