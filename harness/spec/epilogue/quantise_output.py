"""Gives each 128 outputs of a row a scale of their own, so that they can be stored as e4m3."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand


@dataclass(frozen=True)
class QuantiseOutput(EpilogueOperation):
    scale_d: Matrix | None = None  # an output; column-major, if a GEMM writes it

    @property
    def cuda_type(self) -> str:
        return "QuantiseOutput"

    @property
    def arguments(self) -> dict[str, object]:
        pitch = self.operands[Operand.SCALE_D].col_stride
        return {"scale_d": Operand.SCALE_D, "scale_d_pitch": pitch}

    def reference(self, x: Values, given: Given) -> Values:
        """Of D times its scales."""
        return x
