"""x * alpha * scale_a * scale_b."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values, line_argument, rank_of
from harness.spec.formats import Granularity
from harness.spec.launch import ALPHA, Factor
from harness.spec.matrix import Matrix
from harness.spec.operands import SCALE_A, SCALE_B


@dataclass(frozen=True)
class Scale(EpilogueOperation):
    alpha: float = 1.0
    scale_a: Matrix | None = None  # 1x1, or one for each row of A
    scale_b: Matrix | None = None  # 1x1, or one for each column of D

    @property
    def applies(self) -> bool:
        return self.alpha != 1 or bool(self.operands)

    @property
    def vectors(self) -> tuple[int, int]:
        return 1, Granularity.of(self.scale_b) is Granularity.ROW

    @property
    def cuda_type(self) -> str:
        return f"Scale<{int(self.vectors[1])},{rank_of(self.scale_a)},{rank_of(self.scale_b)}>"

    @property
    def arguments(self) -> dict[str, object]:
        return {
            "alpha": Factor(self.alpha, ALPHA),
            "scale_a": line_argument(SCALE_A, self.scale_a),
            "scale_b": line_argument(SCALE_B, self.scale_b),
        }

    def reference(self, x: Values, given: Given) -> Values:
        of_rows = given[SCALE_A].reshape(-1, 1) if self.scale_a else 1
        return x * (self.alpha * of_rows * (given[SCALE_B] if self.scale_b else 1))
