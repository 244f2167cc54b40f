"""Symbols for device memory. A plan names them, and the harness binds them at launch."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum


class Operand(IntEnum):
    """An array of the problem. The value is its place in a call's list of addresses."""

    A = 0
    B = 1
    D = 2
    C = 3
    BIAS = 4
    SCALE_A = 5
    SCALE_B = 6
    UP = 7  # the second weight of a gated product; B is the gate
    SCALE_OUT = 8
    OFFSETS = 9  # where each group ends
    UP_BIAS = 10
    SOURCES = 11  # which row of a gathered operand stands at each place
    PREACTIVATION = 12  # an output: the sums, for the backward pass
    # An expert layer's. A is its input, and B and BIAS are those of its gate and up projections.
    DOWN = 13
    DOWN_BIAS = 14
    EXPERT_IDS = 15
    EXPERT_WEIGHTS = 16
    # Its backward pass takes the first of these, and writes the rest. D is the input's gradient.
    GRAD_OUT = 17
    GRAD_B = 18
    GRAD_BIAS = 19
    GRAD_DOWN = 20
    GRAD_DOWN_BIAS = 21
    GRAD_EXPERT_WEIGHTS = 22
    SCALE_DOWN = 23
    SCALE_D = 24  # an output: the block scales of a D that is quantised
    ORDER = 25  # for each k of a packed weight, the column of A that it multiplies
    # What an activation was applied to, which its gradient reads. After a gate, it has two more.
    SUMS = 26
    UP_SUMS = 27
    GRAD_UP = 28  # an output
    # The second and the third of the products that share an input.
    B2 = 29
    D2 = 30
    BIAS2 = 31
    B3 = 32
    D3 = 33
    BIAS3 = 34


A, B, C, D, BIAS = Operand.A, Operand.B, Operand.C, Operand.D, Operand.BIAS
SCALE_A, SCALE_B, SCALE_OUT, UP = Operand.SCALE_A, Operand.SCALE_B, Operand.SCALE_OUT, Operand.UP
OFFSETS = Operand.OFFSETS
# In a single product, each of these has M rows.
BY_ROW = frozenset(
    Operand[name]
    for name in ("A", "C", "D", "PREACTIVATION", "SUMS", "UP_SUMS", "GRAD_UP", "D2", "D3")
)


@dataclass(frozen=True)
class Workspace:
    """Scratch memory that a plan's launches share by name. It starts with arbitrary contents."""

    bytes: int
    name: str = "workspace"


def address_list(places: Mapping[Operand, int], workspace: int) -> list[int]:
    """What a launch is called with: an address for each operand, then the workspace's."""
    return [*(places.get(operand, 0) for operand in Operand), workspace]
