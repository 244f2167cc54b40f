"""gpt-oss's activation, which changes both sums of a gated product before they are multiplied."""

import math
from dataclasses import dataclass

from harness.spec.epilogue.operation import EpilogueOperation, Given, Values

SLOPE = 1.702


@dataclass(frozen=True)
class ClampedSwish(EpilogueOperation):
    """With g = min(x, limit), x becomes g * sigmoid(1.702 g), and `up` clamp(up, ±limit) + 1."""

    limit: float | None = None

    @property
    def applies(self) -> bool:
        return self.limit is not None

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def cuda_type(self) -> str:
        return "ClampedSwish"

    @property
    def arguments(self) -> dict[str, object]:
        return {"limit": self.limit}

    def reference(self, x: Values, given: Given) -> Values:
        limit = self.limit or 0
        return x.through(lambda g: _swish(min(g, limit)), 1.1)

    def up_reference(self, up: Values, given: Given) -> Values:
        limit = self.limit or 0
        return up.through(lambda u: min(max(u, -limit), limit) + 1, 1)


def _swish(g: float) -> float:
    return g / 2 * (1 + math.tanh(SLOPE * g / 2))
