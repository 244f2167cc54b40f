"""Sets of operands to time on, more in all than L2 holds, so that every launch reads from DRAM."""

from harness.emulator.verdict.product import integer_operands
from harness.gpu.cublaslt import WORKSPACE_BYTES
from harness.gpu.memory import Buffer
from harness.lab.check.bound import Inputs
from harness.lab.check.guarded import footprint
from harness.lab.check.kernels import LabKernels
from harness.lab.check.on_host import upload
from harness.lab.check.view import view_of
from harness.lab.timing.traffic import SEED, bytes_touched
from harness.spec import Problem, ceil_div
from harness.spec.matrix import Matrix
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
        integers = integer_operands(problem, SEED, for_timing=True)
        for operand, buffer in self._buffers.items():
            matrix, (_, first) = problem.operands[operand], self._footprints[operand]
            if operand in integers:
                upload(integers[operand], buffer, first, matrix, kernels.stream, self.sets)
            else:
                flat = Matrix.dense(1, buffer.size // matrix.dtype.size, matrix.dtype)
                inputs = Inputs(SEED).of(problem, operand)
                kernels.fill(view_of(flat, buffer.address), inputs, operand)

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
