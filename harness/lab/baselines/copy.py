"""What a memory-bound kernel is timed against: a copy of as many bytes, and PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness.gpu.launcher import Runnable
from harness.gpu.memory import copy
from harness.lab.baselines.torch_peer import cuda_torch, tensor_at
from harness.lab.timing.buffers import OnOwnArrays, RotatingBuffers
from harness.lab.timing.comparison import AGAIN, SERIAL, Comparison, Samples
from harness.lab.timing.provider import Provider
from harness.spec import BIAS, A, D, Problem
from harness.spec.arithmetic import round_up
from harness.spec.dtypes import FP32
from harness.spec.matrix import BASE_ALIGNMENT, Matrix
from harness.spec.operands import Operand
from harness.storage.results import Row

_COPY, _PYTORCH = "copy", "PyTorch"
_FAST_COPY_BYTES = 8192  # the driver copies some other sizes a sixth more slowly


class AgainstCopy(Comparison[Provider]):
    def _baselines(self) -> dict[str, Runnable]:
        if self._problem.op == "quantize":  # which PyTorch has no kernel for
            return dict.fromkeys((_COPY, _COPY + AGAIN), self._copy_of_as_many_bytes())
        baselines: dict[str, Runnable] = dict.fromkeys((_COPY, _COPY + AGAIN), _Copy(self._problem))
        if (torch := cuda_torch()) is None:
            return baselines
        peer = _PyTorch(torch, self._problem)
        peer(self._buffers.addresses(0), self._kernels.stream.handle)  # it starts outside a graph
        return {**baselines, _PYTORCH: peer}

    def _copy_of_as_many_bytes(self) -> Runnable:
        """For an op whose output is smaller than its input."""
        pages = max(1, self._problem.bytes_moved // 2 // _FAST_COPY_BYTES)
        half = Matrix.dense(1, pages * _FAST_COPY_BYTES // FP32.size, FP32)
        copying = Problem.memory_bound("repack", half, half)
        return OnOwnArrays(_Copy(copying), RotatingBuffers(copying, self._kernels))

    def _scored(self, row: Row, samples: Samples) -> Row:
        return replace(
            row,
            vs_copy=samples.speed(row.kernel, _COPY),
            vs_copy_without_dependent_launch=samples.speed(row.kernel + SERIAL, _COPY),
            noise=samples.noise(_COPY),
            copy_microseconds=samples.microseconds(_COPY),
            torch_microseconds=samples.microseconds(_PYTORCH),
        )


class _Copy:
    """The driver's own, on aligned memory whatever the problem's layout."""

    workspace_bytes = 0

    def __init__(self, problem: Problem) -> None:
        # Given an odd size, the driver falls back to a copy that is a fifth slower.
        self._size = round_up(problem.a.size * problem.dtype.size, BASE_ALIGNMENT)

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        source, target = (addresses[operand] & -BASE_ALIGNMENT for operand in (A, D))
        copy(target, source, self._size, stream)


class _PyTorch:
    """Its eager kernels, on the lab's own memory and stream."""

    workspace_bytes = 0

    def __init__(self, torch: Any, problem: Problem) -> None:
        self._torch, self._problem = torch, problem

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        torch, problem = self._torch, self._problem
        x, out = self._tensor(A, addresses), self._tensor(D, addresses)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            if problem.bias:
                x = torch.add(x, self._tensor(BIAS, addresses), out=out)
            if problem.activation == "relu":
                torch.clamp_min(x, 0, out=out)
            elif problem.activation == "gelu":
                torch.ops.aten.gelu.out(x, approximate="tanh", out=out)
            elif problem.activation == "silu":
                torch.ops.aten.silu.out(x, out=out)
            elif not problem.bias:
                out.copy_(x.T if problem.op == "transpose" else x)

    def _tensor(self, operand: Operand, addresses: Sequence[int]) -> Any:
        return tensor_at(self._torch, self._problem.operands[operand], addresses[operand])
