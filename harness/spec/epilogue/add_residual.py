"""x + beta * C."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values, batch_strides, rank_of
from harness.spec.launch import BETA, Factor
from harness.spec.matrix import Matrix
from harness.spec.operands import C


@dataclass(frozen=True)
class AddResidual(EpilogueOperation):
    c: Matrix | None = None
    beta: float = 0.0
    in_place: bool = False  # C is D itself

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def cuda_type(self) -> str:
        return f"AddResidual<{self.operands[C].dtype},{rank_of(self.c)}>"

    @property
    def arguments(self) -> dict[str, object]:
        c = self.operands[C]
        strides = {"c_row_stride": c.row_stride, "c_col_stride": c.col_stride}
        return {"c": C, **strides, "c_batch": batch_strides(c), "beta": Factor(self.beta, BETA)}

    def reference(self, x: Values, given: Given) -> Values:
        return x + self.beta * given[C]
