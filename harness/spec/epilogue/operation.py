"""What every operation of the epilogue answers for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.spec.matrix import Matrix
from harness.spec.operands import Operand

Values = Any  # float64 arrays, which the emulator's reference gives error bounds
Given = Mapping[Operand, Values]


@dataclass(frozen=True)
class EpilogueOperation(ABC):
    """Its fields are named as `matmul`'s arguments, and by default it does nothing."""

    @property
    def applies(self) -> bool:
        return bool(self.operands)

    @property
    def operands(self) -> dict[Operand, Matrix]:
        return operands_in(self)

    @property
    def is_costly(self) -> bool:
        """Whether it takes long enough to be worth hiding behind the next tile's multiplies."""
        return False

    @property
    def vectors(self) -> tuple[int, int]:
        """Whether its CUDA type has a `row_value`, and a `column_value`, to find room for."""
        return 0, 0

    @property
    @abstractmethod
    def cuda_type(self) -> str: ...

    @property
    def arguments(self) -> dict[str, object]:
        """The members of its CUDA type, by name."""
        return {}

    @abstractmethod
    def reference(self, x: Values, given: Given) -> Values:
        """What it makes of `x`, by `x * factor`, `x + term`, `x.through(function, steepest)` or
        `x.times_function(function, argument)`.

        `given` has each operand's values, and for `UP` its product with A.
        """

    def up_reference(self, up: Values, given: Given) -> Values:
        """What it makes of a gated product's second sum, which later operations get as `UP`."""
        return up

    def saved(self, x: Values, up: Values, given: Given) -> dict[Operand, list[Values]]:
        """What it writes on the way, side by side in each operand."""
        return {}


def operands_in(owner: object) -> dict[Operand, Matrix]:
    """Its fields that hold a matrix, each as the operand of that name."""
    return {Operand[name.upper()]: m for name, m in vars(owner).items() if isinstance(m, Matrix)}


def line_argument(operand: Operand, line: Matrix | None) -> dict[str, object]:
    """A `gemm::Line`."""
    stride = line.col_stride if line and line.cols > 1 else 0
    return {"data": operand if line else None, "stride": stride, "batch": batch_strides(line)}


def is_in_vectors(matrix: Matrix) -> bool:
    return matrix.dtype.size == 2 and matrix.is_row_major and matrix.alignment >= 16


def elements_type(matrix: Matrix) -> str:
    return f"gemm::Elements<{matrix.dtype},{rank_of(matrix)},{int(is_in_vectors(matrix))}>"


def elements_argument(operand: Operand, matrix: Matrix) -> dict[str, object]:
    strides = {"row_stride": matrix.row_stride, "col_stride": matrix.col_stride}
    return {"data": operand, **strides, "batch": batch_strides(matrix)}


def batch_strides(matrix: Matrix | None) -> dict[str, int]:
    """A `gemm::BatchStrides`."""
    return {str(index): axis.stride for index, axis in enumerate(matrix.batch if matrix else ())}


def rank_of(matrix: Matrix | None) -> int:
    return len(matrix.batch) if matrix else 0
