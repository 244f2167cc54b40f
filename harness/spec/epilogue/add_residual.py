"""x + beta * C."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import (
    EpilogueOperation,
    Given,
    Values,
    elements_argument,
    elements_type,
    is_in_vectors,
)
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
        return not is_in_vectors(self.operands[C])

    @property
    def cuda_type(self) -> str:
        return f"AddResidual<{elements_type(self.operands[C])}>"

    @property
    def arguments(self) -> dict[str, object]:
        return {"c": elements_argument(C, self.operands[C]), "beta": Factor(self.beta, BETA)}

    def reference(self, x: Values, given: Given) -> Values:
        return x + self.beta * given[C]
