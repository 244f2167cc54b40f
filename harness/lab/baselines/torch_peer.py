"""PyTorch's eager kernels, on the lab's own memory and stream, as a provider of `bench`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from harness.lab.baselines.stand_in import stand_in
from harness.lab.baselines.torch_forms import FORMS, why_not_torch
from harness.spec import D, DeviceSpec, Problem, Unsupported
from harness.spec.matrix import Matrix
from harness.spec.program import Step


@dataclass(frozen=True)
class TorchProvider:
    name: str = "PyTorch"
    knobs: Mapping[str, int] = field(default_factory=dict)
    needs_hopper: bool = True

    def steps(self, problem: Problem, device: DeviceSpec) -> list[Step]:
        """It has no plan: a `TorchPeer` runs it."""
        if reason := why_not_torch(stand_in(problem)[0]):
            raise Unsupported(reason)
        return []


TORCH = TorchProvider()


def cuda_torch() -> Any:
    """The module, or None where there is no build of it that can use the GPU."""
    try:
        import torch  # optional, and slow to load
    except (ImportError, OSError):
        return None
    return torch if torch.cuda.is_available() else None


def tensor_at(torch: Any, matrix: Matrix, address: int) -> Any:
    """A view of memory that PyTorch does not own."""
    holder = SimpleNamespace(__cuda_array_interface__=matrix.array_interface(address, 2))
    return torch.as_tensor(holder).view(getattr(torch, matrix.dtype.numpy_name))


@contextmanager
def _allowing_tf32(torch: Any) -> Iterator[None]:
    settings = torch.backends.cuda.matmul
    before, settings.fp32_precision = settings.fp32_precision, "tf32"
    try:
        yield
    finally:
        settings.fp32_precision = before


class TorchPeer:
    """A `Runnable`. Only one that is `checked` copies its result to D.

    PyTorch does not know that the timer captures it. What a call allocates goes back to PyTorch's
    cache for this stream, where it stays valid for the graph until the cache is emptied.
    """

    workspace_bytes = 0

    def __init__(self, problem: Problem, checked: bool = False) -> None:
        if (torch := cuda_torch()) is None:
            raise Unsupported("this build cannot use the GPU")
        self._torch, self._problem, self._is_checked = torch, problem, checked

    def start(self, addresses: Sequence[int], stream: int) -> None:
        """The first call, outside any graph. The graphs of earlier peers must be done with."""
        self._torch.cuda.empty_cache()
        try:
            self(addresses, stream)
        except (RuntimeError, ValueError, AttributeError) as refusal:
            raise Unsupported(str(refusal).partition("\n")[0]) from None

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        torch, problem = self._torch, self._problem
        given = {o: tensor_at(torch, m, addresses[o]) for o, m in problem.operands.items()}
        precision = _allowing_tf32(torch) if problem.numerics.tf32 else nullcontext()
        with precision, torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            result = FORMS[type(problem.grouping)](torch, problem, given)
            if self._is_checked:
                given[D].copy_(result)
