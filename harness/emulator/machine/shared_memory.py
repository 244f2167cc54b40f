"""A block's shared memory, which remembers who last wrote and read each part of it."""

from functools import lru_cache
from typing import NoReturn

import numpy as np

from harness.emulator.findings import Fault, FaultError, Finding
from harness.emulator.machine.ordering import Access, History, Site
from harness.emulator.program import SHARED_START, Array
from harness.spec.arithmetic import round_up

ANY_LANE = 32  # wrote it, for an instruction by which the whole warp stores
ATOMIC = "atomic access"


class SharedMemory:
    """Offsets are in bytes. A *cell* is the `grain` bytes that are tracked as one."""

    def __init__(
        self, size: int, grain: int, warps: int, history: History, doubts: dict[object, Finding]
    ) -> None:
        self.end, self.grain, self.history, self._doubts = (
            SHARED_START + size,
            grain,
            history,
            doubts,
        )
        self.data = np.full(round_up(self.end, 16), 0xFF, np.uint8)
        cells = len(self.data) // grain
        self.writers = np.zeros(cells, np.int32)
        self._lanes = np.zeros(cells, np.uint8)
        # Each warp's last ordinary and last asynchronous read, and then the other blocks' last.
        self._readers = np.zeros((cells, 2 * warps + 1), np.int32)

    def check_range(self, low: int, high: int) -> None:
        if low < SHARED_START or high > self.end:
            raise FaultError(
                Fault.OUT_OF_BOUNDS,
                f"it touches bytes {low - SHARED_START} to {high - 1 - SHARED_START} of shared "
                f"memory, and the block has {self.end - SHARED_START}. Check the index, and the "
                "launch's shared_bytes.",
            )

    def cells(self, offsets: Array, size: int) -> Array:
        """Those of each access in turn."""
        first = offsets // self.grain
        if size <= self.grain:
            return first
        return (first[:, None] + np.arange(size // self.grain)).ravel()

    def read(
        self, offsets: Array, size: int, access: Access, lanes: Array | None, remote: bool = False
    ) -> Array:
        cells = self.cells(offsets, size)
        writers = self.writers.take(cells)
        if access.name != ATOMIC:
            self.check_order(access, "reads", cells, writers, "wrote")
            self.note_read(access, cells, remote)
            if lanes is not None:
                self._check_lanes(access, cells, writers, lanes)
        if not writers.all() and not access.is_async:
            self.doubt(access.site, int(cells[writers == 0][0]), "which nothing has written")
        return self.data.reshape(-1, size).take(offsets // size, axis=0)

    def write(self, offsets: Array, values: Array, access: Access, lanes: Array | None) -> None:
        size = values.shape[1]
        cells = self.cells(offsets, size)
        self.claim(cells, access)
        self._lanes[cells] = ANY_LANE if lanes is None else lanes.repeat(len(cells) // len(lanes))
        self.data.reshape(-1, size)[offsets // size] = values

    def claim(self, cells: Array, access: Access) -> None:
        readers = self._readers.take(cells, axis=0)
        if readers.any():
            places = np.flatnonzero(readers)
            read_cells = cells.take(places // readers.shape[1])
            self.check_order(access, "overwrites", read_cells, readers.take(places), "reads")
            self._readers[cells] = 0
        self.check_order(access, "overwrites", cells, self.writers.take(cells), "wrote")
        self.writers[cells] = access.number

    def note_read(self, access: Access, cells: Array, remote: bool = False) -> None:
        reader = -1 if remote else 2 * access.site.actor.index + access.is_async
        self._readers[:, reader][cells] = access.number

    def set_apart(self, access: Access, cells: Array) -> Access:
        """A copy of it, which takes its place in these cells."""
        twin = self.history.copy(access)
        for table in (self.writers, self._readers):
            held = table[cells]
            table[cells] = np.where(held == access.number, twin.number, held)
        return twin

    def doubt(self, site: Site, cell: int, why: str) -> None:
        """Such a read is harmless if its value is dropped, so it only explains a wrong result."""
        if site.instruction not in self._doubts:
            message = f"it reads byte {self._byte(cell)} of shared memory, {why}."
            self._doubts[site.instruction] = Finding(Fault.UNINITIALISED, message, (site.location,))

    def check_order(
        self, access: Access, does: str, cells: Array, earlier: Array, did: str
    ) -> None:
        unknown = self.history.unknown(earlier, access.site.actor.clock, access.is_async)
        if not unknown.any():
            return
        numbers, places = np.unique(earlier[unknown], return_index=True)
        # A fence is only the cause where everything else is in order.
        ordered = ~self.history.unknown(numbers, access.site.actor.clock)
        for i in np.argsort(ordered, kind="stable"):
            other = self.history.accesses[numbers[i]]
            if not access.name == other.name == ATOMIC:
                self._report(access, does, int(cells[unknown][places[i]]), other, did, ordered[i])

    def _report(
        self, access: Access, does: str, cell: int, other: Access, did: str, is_ordered: bool
    ) -> NoReturn:
        if is_ordered:
            fault, why = Fault.MISSING_FENCE, _NO_PROXY_FENCE
        elif did == "reads" and not self.writers[cell]:
            fault, why = Fault.RACE, _READ_TOO_EARLY
        elif self.history.is_known_unless_postponed(other, access.site.actor.clock):
            fault, why = Fault.RACE, _NO_SYNCWARP
        elif other.why_unfinished:
            fault, why = other.why_unfinished()
        else:
            fault, why = Fault.RACE, _NO_BARRIER
        at, phase = other.site.location, access.site.actor.last_phase
        refills = access.is_async and did == "reads" and not is_ordered
        if refills and phase and phase.expected > 1 and other.site.actor not in phase.warps:
            why += (
                f" The wait before it passed after the {phase.expected} arrivals that "
                f"{phase.init.location} asks for, and none was that warp's: if it must arrive "
                "too, the count is too low."
            )
        raise FaultError(
            fault,
            f"this {access.name} {does} byte {self._byte(cell)} of shared memory, which the "
            f"{other.name} at {at} {did}. {why}",
            at,
        )

    def _check_lanes(self, access: Access, cells: Array, writers: Array, lanes: Array) -> None:
        warp, history = access.site.actor, self.history
        own = history.agent.take(writers) == warp.agent
        if not own.any():
            return
        recent = own & (history.time.take(writers) > warp.lanes_synced_at)
        crossed = recent & (self._lanes.take(cells) != lanes.repeat(len(cells) // len(lanes)))
        if crossed.any():
            other = history.accesses[writers[crossed][0]]
            raise FaultError(
                Fault.RACE,
                f"this {access.name} reads what another lane of its warp wrote with the "
                f"{other.name} at {other.site.location}, with no __syncwarp() or __syncthreads() "
                "between them.",
                other.site.location,
            )

    def _byte(self, cell: int) -> int:
        return cell * self.grain - SHARED_START


_NO_BARRIER = (
    "No barrier orders the two: a __syncthreads(), or an mbarrier's arrival and wait, is missing "
    "or comes too early."
)
_NO_SYNCWARP = (
    "Some lanes made that access, and another lane of their warp went on without them: put "
    "__syncwarp() before the arrival or the TMA copy that one lane makes for its warp."
)
_READ_TOO_EARLY = (
    "That read came before anything was written there: a __syncthreads() or an mbarrier's wait "
    "before it is missing, or waits for the wrong parity."
)
_NO_PROXY_FENCE = (
    "TMA and wgmma can overtake ordinary accesses even across a barrier: put fence_proxy_async "
    "(fence.proxy.async) after the ordinary access, and before the barrier."
)


def bank_passes(offsets: Array, lanes: Array, size: int, may_pair: bool = False) -> tuple[int, int]:
    """The passes that one request takes, and how many are beyond those that its width needs."""
    from_row = offsets - (offsets.item(0) & ~127)  # so that the same pattern is worked out once
    return _passes(from_row.tobytes(), lanes.tobytes(), size, may_pair)


@lru_cache(4096)
def _passes(offset_bytes: bytes, lane_bytes: bytes, size: int, may_pair: bool) -> tuple[int, int]:
    lanes, offsets = (np.frombuffer(raw, np.int64).tolist() for raw in (lane_bytes, offset_bytes))
    wanted = dict(zip(lanes, offsets, strict=True))
    together = 128 // max(size, 4)  # lanes that are served in one pass
    # A wide load serves twice as many where neighbouring lanes want the same address.
    if may_pair and any(
        all(wanted.get(i ^ d, at) == at for i, at in wanted.items()) for d in (1, 2)
    ):
        together *= 2
    banks: dict[int, dict[int, set[int]]] = {}
    for lane, offset in wanted.items():
        for word in range(offset // 4, (offset + size + 3) // 4):
            banks.setdefault(lane // together, {}).setdefault(word % 32, set()).add(word)
    passes = sum(max(map(len, group.values())) for group in banks.values())
    return passes, passes - len(banks)
