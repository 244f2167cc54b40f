"""x * (A @ up.T): the product with a second weight."""

from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values
from harness.spec.matrix import Matrix
from harness.spec.operands import UP


@dataclass(frozen=True)
class Gate(EpilogueOperation):
    up: Matrix | None = None
    interleaved: bool = False  # in place of `up`: B has 2N rows, of which the odd ones are those

    @property
    def applies(self) -> bool:
        return self.interleaved or self.up is not None

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def cuda_type(self) -> str:
        return "Gate"

    def reference(self, x: Values, given: Given) -> Values:
        return x * given[UP]
