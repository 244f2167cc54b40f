"""What the groupings have in common whose sizes only the GPU knows."""

from dataclasses import dataclass, field
from typing import Any

from harness.spec.arithmetic import ceil_div
from harness.spec.aspects.aspect import Grouping
from harness.spec.aspects.routing import routed
from harness.spec.epilogue.operation import Given, Values
from harness.spec.errors import InputError
from harness.spec.matrix import Matrix
from harness.spec.operands import OFFSETS


@dataclass(frozen=True)
class Ragged(Grouping):
    """OFFSETS holds the end of each of `count` groups, along a ragged dimension."""

    count: int
    offsets: Matrix | None = None
    # Only for the sizes that the lab times on: a token gives a row to each of this many groups.
    top_k: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= self.count:
            raise InputError(
                f"{self.count} groups cannot take {self.top_k} rows of each token: there must be "
                "at least one group, and no fewer than `top_k`"
            )

    def __str__(self) -> str:
        return f"in {self.count} group{'s' * (self.count > 1)}"

    def drawn_ends(self, length: int, random: Any, for_timing: bool) -> Values:
        """To check, one group is empty, one has most of the length, and the last bit is in none."""
        if for_timing:
            ids = routed(ceil_div(length, self.top_k), self.count, self.top_k, random).ravel()
            ids = ids[:length]
            ids.sort()
            return ids.searchsorted(range(self.count), "right")[None]
        shares, order = list(random.random(self.count + 1)), random.permutation(self.count)
        shares[order[0]] = 0
        shares[order[-1]] = 2 * sum(shares)
        total = sum(shares)
        return random.multinomial(length, [share / total for share in shares])[None, :-1].cumsum(1)

    def stretches(self, length: int, given: Given) -> list[range]:
        """An offset that falls gives an empty group, and one beyond the length counts as that."""
        stretches, start = [], 0
        for offset in given[OFFSETS][0].tolist():
            stretches.append(range(start, start := min(max(offset, start), length)))
        return stretches
