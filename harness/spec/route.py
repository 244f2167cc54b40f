"""What a call runs, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.spec.program import Step


@dataclass(frozen=True)
class Route:
    name: str  # the launches in order, such as "cublaslt + bias kernel"
    reason: str
    backend: str = "custom"  # "cublas" if cuBLASLt does the multiplying

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"

    @staticmethod
    def of(steps: Sequence[Step], reason: str) -> "Route":
        if not steps:
            return Route("nothing", "the output is empty")
        return Route(" + ".join(step.launch.entry for step in steps), reason)
