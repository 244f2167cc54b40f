"""What each warp knows to have happened: vector clocks, and the history of shared accesses.

An *agent* is whatever has a time of its own: a warp counts its releases, a warpgroup its wgmmas,
and an mbarrier its phases. A warp's cp.async have one too, since they end in order. A clock has two
halves. The first holds each agent's latest known time, and the second the latest that a
`fence.proxy.async` is known to follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.emulator.findings import Fault, Location
from harness.emulator.program import Array, Program
from harness.emulator.ptx import Instruction

NEVER = 2**30  # the time of work whose end nobody has waited for
LAUNCH_BEFORE = 0  # the agent whose time is 1 once the launch before has ended


class Actor:
    """A warp, as the memories see it."""

    def __init__(self, program: Program, block: int, index: int, agent: int, agents: int) -> None:
        self.program, self.block_index, self.index, self.agent = program, block, index, agent
        self.clock = np.zeros(2 * agents, np.int32)
        self.clock[agent] = 1
        self.lanes_synced_at = 0
        self.fragments: list[tuple[Site, Array, Array]] = []  # of its first mma instructions
        self.last_phase: Phase | None = None  # that it has waited for

    @property
    def now(self) -> int:
        return self.clock.item(self.agent)

    def release(self) -> Array:
        known = self.clock.copy()
        self.clock[self.agent] += 1
        return known

    def acquire(self, known: Array) -> None:
        np.maximum(self.clock, known, out=self.clock)

    def sync_lanes(self) -> None:
        self.lanes_synced_at = self.now
        self.clock[self.agent] += 1

    def fence_proxy(self) -> None:
        half = len(self.clock) // 2
        self.clock[half:] = self.clock[:half]
        self.clock[self.agent] += 1


class Site(NamedTuple):
    instruction: Instruction
    actor: Actor

    @property
    def location(self) -> Location:
        path, line = self.actor.program.own_line(self.instruction)
        return Location(path, line, str(self.instruction), self.actor.block_index, self.actor.index)


class Phase(NamedTuple):
    """One that an mbarrier has ended."""

    init: Site
    expected: int
    warps: list[Actor]  # that arrived


@dataclass(slots=True, eq=False)
class Access:
    name: str  # as a message calls it: "store", "TMA load"
    site: Site
    number: int
    is_async: bool  # made through the async proxy
    # For work that ends later: why a warp may not know that it has.
    why_unfinished: Callable[[], tuple[Fault, str]] | None = None
    origin: object = None  # of the data, for tracing a wrong result


class History:
    """A cluster's accesses. Number 0 stands for none, and is known to everybody."""

    def __init__(self, agents: int) -> None:
        self._agents = agents
        self.accesses: dict[int, Access] = {}
        self._tables = np.zeros((4, 256), np.intp)
        self.agent, self._fenced_agent, self.time, self._unpostponed = self._tables

    def add(self, name: str, site: Site, is_async: bool = False, ended: bool = True) -> Access:
        number = len(self.accesses) + 1
        if number == len(self.time):
            self._tables = np.tile(self._tables, 2)
            self.agent, self._fenced_agent, self.time, self._unpostponed = self._tables
        access = self.accesses[number] = Access(name, site, number, is_async)
        self.end(access, site.actor.agent, site.actor.now if ended else NEVER)
        return access

    def end(self, access: Access, agent: int, time: int) -> None:
        self.agent[access.number], self.time[access.number] = agent, time
        self._fenced_agent[access.number] = agent if access.is_async else agent + self._agents
        self._unpostponed[access.number] = time

    def copy(self, access: Access) -> Access:
        twin = self.add(access.name, access.site, access.is_async)
        self._tables[:, twin.number] = self._tables[:, access.number]
        return twin

    def postpone(self, numbers: Array, time: int) -> None:
        """A proxy fence that has followed them still counts."""
        self.time[numbers] = time

    def is_known_unless_postponed(self, access: Access, clock: Array) -> bool:
        return bool(self._unpostponed[access.number] <= clock[self.agent[access.number]])

    def unknown(self, numbers: Array | int, clock: Array, to_async_proxy: bool = False) -> Array:
        unknown = self.time.take(numbers) > clock.take(self.agent.take(numbers))
        if to_async_proxy:
            fenced = clock.take(self._fenced_agent.take(numbers))
            unknown |= self._unpostponed.take(numbers) > fenced
        return unknown
