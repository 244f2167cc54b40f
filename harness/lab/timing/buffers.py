"""Sets of operands to time on, more in all than L2 holds, so that every launch reads from DRAM."""

from collections.abc import Sequence

from harness.emulator.verdict.product import integer_operands
from harness.gpu.cublaslt import WORKSPACE_BYTES
from harness.gpu.launcher import Runnable
from harness.gpu.memory import Buffer
from harness.lab.check.bound import Inputs
from harness.lab.check.formats import format_of
from harness.lab.check.guarded import footprint
from harness.lab.check.kernels import LabKernels
from harness.lab.check.on_host import upload
from harness.lab.check.view import view_of
from harness.lab.timing.traffic import SEED, bytes_touched
from harness.spec import Problem, ceil_div
from harness.spec.dtypes import UINT8
from harness.spec.matrix import Axis, Matrix
from harness.spec.operands import address_list

ROTATION_BYTES = 200 << 20
_MOST_BYTES = 16 << 30  # in all, where a launch touches only a few of the experts


class RotatingBuffers:
    def __init__(self, problem: Problem, kernels: LabKernels, warm: bool = False) -> None:
        """`warm` makes the mistake that rotating avoids: one set, which may stay in L2."""
        self._kernels = kernels
        self._footprints = {o: footprint(matrix) for o, matrix in problem.operands.items()}
        set_bytes = sum(size for size, _ in self._footprints.values())
        touched = max(1, set_bytes - (problem.bytes_moved - bytes_touched(problem)))
        sets = min(ceil_div(ROTATION_BYTES, touched), ceil_div(_MOST_BYTES, set_bytes))
        self.sets = 1 if warm else sets
        self._buffers = {o: Buffer(size * self.sets) for o, (size, _) in self._footprints.items()}
        self._workspace = Buffer(WORKSPACE_BYTES)
        integers = integer_operands(problem, SEED, for_timing=True, with_codes=False)
        for operand, buffer in self._buffers.items():
            matrix, (size, first) = problem.operands[operand], self._footprints[operand]
            if operand in integers:
                upload(integers[operand], buffer, first, matrix, kernels.stream, self.sets)
                continue
            flat = Matrix.dense(1, buffer.size // matrix.dtype.size, matrix.dtype)
            view = view_of(flat, buffer.address)
            if matrix.dtype == UINT8:  # a byte's meaning depends on its place in the matrix
                view = view_of(
                    matrix.along(Axis(self.sets, size), *matrix.batch), buffer.address + first
                )
            format_of(problem).draw(kernels, view, Inputs(SEED), operand)

    def fill_with_zeros(self) -> None:
        """Another mistake, for the ablation that shows it."""
        for buffer in self._buffers.values():
            buffer.fill(0, self._kernels.stream)

    def reserve_workspace(self, size: int) -> None:
        """Call before capturing any graph: a larger workspace moves, and the old one is freed."""
        if size > self._workspace.size:
            self._workspace = Buffer(size)

    def addresses(self, launch: int) -> list[int]:
        places = {
            operand: self._buffers[operand].address + launch % self.sets * size + first
            for operand, (size, first) in self._footprints.items()
        }
        return address_list(places, self._workspace.address)

    def evict(self) -> None:
        """Reads every set, which pushes the first ones out of L2."""
        for buffer in self._buffers.values():
            self._kernels.checksum(buffer)


class OnOwnArrays:
    """A `Runnable` for another problem than the one whose arrays the timer holds. The timer
    rotates it through these instead."""

    workspace_bytes = 0

    def __init__(self, run: Runnable, buffers: RotatingBuffers) -> None:
        buffers.reserve_workspace(run.workspace_bytes)
        self._run, self.buffers = run, buffers

    def __call__(self, addresses: Sequence[int], stream: int) -> None:
        self._run(addresses, stream)
