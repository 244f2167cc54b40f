"""What one lane's arrival or TMA copy says of the loads and stores of the other lanes.

A clock belongs to a whole warp, but PTX orders one lane's accesses before another's only where they
meet, at a `__syncwarp` or a barrier. So each plain access to shared memory is kept until then. When
some lanes go on alone, the others' part of it is given a later time than those lanes pass on.
"""

from typing import NamedTuple

import numpy as np

from harness.emulator.machine.ordering import Access, History
from harness.emulator.machine.shared_memory import SharedMemory
from harness.emulator.program import Array


class Unmet(NamedTuple):
    memory: SharedMemory
    access: Access
    offsets: Array  # one for each of `lanes`
    size: int
    lanes: Array

    def part_of(self, lanes: int) -> "Unmet | None":
        """As an access of its own, so that it can have another time than the rest."""
        kept = (lanes >> self.lanes & 1).astype(bool)
        if not kept.any():
            return None
        offsets = self.offsets[kept]
        access = self.memory.set_apart(self.access, self.memory.cells(offsets, self.size))
        return self._replace(access=access, offsets=offsets, lanes=self.lanes[kept])


class UnmetAccesses:
    """A warp's, since its lanes last met. A set of lanes is a bit mask."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._new: list[Unmet] = []
        self._forget_parts()

    def _forget_parts(self) -> None:
        # Their numbers and lanes are kept too, or a loop of arrivals would go through them all.
        self._parts: list[Unmet] = []
        self._numbers, self._lanes = np.empty(0, np.intp), 0

    def add(self, access: Unmet) -> None:
        self._new.append(access)

    def keep_only(self, lanes: int) -> None:
        """The other lanes have met, or have released their own accesses."""
        new, self._new = self._new, []
        if self._lanes & ~lanes:
            new = self._parts + new
            self._forget_parts()
        if lanes and (parts := [part for each in new if (part := each.part_of(lanes))]):
            self._parts += parts
            self._numbers = np.append(self._numbers, [part.access.number for part in parts])
            self._lanes |= int(np.bitwise_or.reduce(1 << np.hstack([p.lanes for p in parts])))

    def postpone(self, time: int) -> None:
        """Those that `keep_only` has kept."""
        self._history.postpone(self._numbers, time)
