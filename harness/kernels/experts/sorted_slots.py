"""The workspaces that route/kernel.cu fills, and that every later launch of a layer reads."""

from typing import NamedTuple

from harness.kernels.conversions import room_for
from harness.spec import Problem, Workspace
from harness.spec.aspects.block_scales import row_scales
from harness.spec.aspects.experts import Experts
from harness.spec.dtypes import E4M3, INT32
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.program import Part


def experts_of(problem: Problem) -> Experts:
    assert isinstance(problem.grouping, Experts)
    return problem.grouping


class Stored(NamedTuple):
    """A matrix, and the memory that it lies in."""

    matrix: Matrix
    memory: Operand | Workspace
    skipped_bytes: int = 0

    @staticmethod
    def scratch(matrix: Matrix, name: str) -> "Stored":
        return Stored(matrix, room_for(matrix, name))

    @property
    def T(self) -> "Stored":  # noqa: N802 - as in NumPy
        return self._replace(matrix=self.matrix.T)

    @property
    def place(self) -> Part:
        return Part(self.memory, self.skipped_bytes)

    def rows(self, first: int, count: int, step: int = 1) -> "Stored":
        whole, size = self.matrix, self.matrix.dtype.size
        skipped = first * whole.row_stride * size
        part = Matrix.strided(
            count, whole.cols, whole.dtype, step * whole.row_stride, whole.col_stride,
            whole.offset + skipped,
        )  # fmt: skip
        return Stored(part.along(*whole.batch), self.memory, self.skipped_bytes + skipped)


class SortedSlots:
    """A slot is one of a token's `top_k` choices. Sorted by expert, each has a row of the GEMMs."""

    def __init__(self, problem: Problem) -> None:
        experts, self._problem = experts_of(problem), problem
        self.count = problem.m * experts.top_k
        self.offsets = Stored.scratch(Matrix.dense(1, experts.count, INT32), "offsets")
        self.tokens = Stored.scratch(Matrix.dense(1, self.count, INT32), "each row's token")
        self.positions = Stored.scratch(Matrix.dense(1, self.count, INT32), "each slot's row")

    @property
    def hidden(self) -> Stored:
        """Between the two projections."""
        return self._rows(self._problem.n, "hidden")

    @property
    def quantised_hidden(self) -> tuple[Stored, Stored]:
        """Its values, and its scales."""
        values = Matrix.aligned(self.count, self._problem.n, E4M3)
        return Stored.scratch(values, "hidden"), Stored.scratch(row_scales(values), "its scales")

    @property
    def outputs(self) -> Stored:
        """What is summed into D."""
        return self._rows(self._problem.k, "outputs")

    @property
    def grad_preactivation(self) -> Stored:
        """Its columns are in the order of B's rows."""
        return self._rows(2 * self._problem.n, "the preactivation's gradient")

    @property
    def factors(self) -> Stored:
        """A 1, and 16 bytes on the slot's weight. A bias's gradient is a product with one."""
        dtype = self._problem.d.dtype
        return Stored.scratch(Matrix.dense(self.count, 32 // dtype.size, dtype), "factors")

    def _rows(self, width: int, name: str) -> Stored:
        return Stored.scratch(Matrix.aligned(self.count, width, self._problem.d.dtype), name)


def weight_defines(problem: Problem) -> dict[str, str]:
    return {"WEIGHT_TYPE": problem.operands[Operand.EXPERT_WEIGHTS].dtype.name}


def per_slot(problem: Problem, operand: Operand, is_wanted: bool = True) -> dict[str, object]:
    """A `PerSlot`, which is null for an operand that is not there or not wanted."""
    if not is_wanted or (matrix := problem.operands.get(operand)) is None:
        return {"data": None, "token_stride": 0, "slot_stride": 0}
    return {"data": operand, "token_stride": matrix.row_stride, "slot_stride": matrix.col_stride}
