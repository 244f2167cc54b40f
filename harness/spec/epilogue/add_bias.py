"""x + bias, which has one value for each column."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values, line_argument, rank_of
from harness.spec.matrix import Matrix
from harness.spec.operands import BIAS


@dataclass(frozen=True)
class AddBias(EpilogueOperation):
    bias: Matrix | None = None

    @property
    def vectors(self) -> tuple[int, int]:
        return 0, 1

    @property
    def cuda_type(self) -> str:
        return f"AddBias<{self.operands[BIAS].dtype},{rank_of(self.bias)}>"

    @property
    def arguments(self) -> dict[str, object]:
        return {"bias": line_argument(BIAS, self.bias)}

    def reference(self, x: Values, given: Given) -> Values:
        return x + given[BIAS]
