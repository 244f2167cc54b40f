"""A launch's state: its clusters, their blocks, and their warps."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from itertools import count
from random import Random
from typing import Any

import numpy as np

from harness.emulator.findings import Fault, FaultError, Location
from harness.emulator.machine.boxes import Chain
from harness.emulator.machine.global_memory import Buffer, GlobalMemory
from harness.emulator.machine.lanes import UnmetAccesses
from harness.emulator.machine.mbarrier import Mbarrier
from harness.emulator.machine.ordering import LAUNCH_BEFORE, Access, Actor, History, Site
from harness.emulator.machine.shared_memory import SharedMemory
from harness.emulator.program import RANK_SHIFT, SHARED_START, Array, Program
from harness.spec.arithmetic import ceil_div, round_up
from harness.spec.program import Step
from harness.spec.tensor_map import Tiling

ALL_LANES = 2**32 - 1
LANES = np.arange(32, dtype=np.int64)
MOST_MBARRIERS = 256  # in a block


@cache
def mask_of(lanes: int) -> Array:
    return (lanes >> LANES & 1).astype(bool)


@cache
def numbers_of(lanes: int) -> Array:
    return LANES[mask_of(lanes)]


def lanes_of(mask: Array) -> int:
    return _packed(mask.tobytes())


@cache
def _packed(mask: bytes) -> int:
    return sum(1 << lane for lane, is_set in enumerate(mask) if is_set)


class Signal(Enum):
    """What an instruction can ask of the scheduler, apart from a jump or a `Wait`."""

    REGROUP = auto()  # the lanes have split, or some have exited
    GATHER = auto()  # run it again when more lanes are here
    YIELD = auto()  # it may be polling, so let the others run


@dataclass
class Wait:
    site: Site
    passes: Callable[[], bool]  # not called again once it is true
    explain: Callable[[], tuple[str, list[Location]]]
    polled: Mbarrier | None = None  # a poll may also give up
    is_the_cause: bool = False  # of any deadlock that it is part of


@dataclass(eq=False)
class Path:
    """Lanes of a warp that are at the same instruction."""

    pc: int
    lanes: int
    wait: Wait | None = None
    gathering: bool = False


@dataclass
class Groups:
    """Asynchronous copies that are committed and waited for in order."""

    open: list[Access] = field(default_factory=list)
    committed: list[list[Access]] = field(default_factory=list)


@dataclass
class Multiplies:
    """A warp's wgmmas, numbered from 1."""

    issued: int = 0
    finished: int = 0
    commits: list[int] = field(default_factory=list)  # the last of each group
    fences: int = 0
    fenced_registers: list[Any] = field(default_factory=list)
    # Of each unfinished one whose left operand is in registers: where it is, and what they held.
    left_operands: dict[int, tuple[Site, dict[int, Any]]] = field(default_factory=dict)


@dataclass
class Meeting:
    """One use of a named barrier or of the cluster's."""

    known: Array
    warps: list["Warp"] = field(default_factory=list)
    threads: int | None = None  # None: all that have not exited
    votes: list[bool] = field(default_factory=list)
    aligned_wait: Site | None = None  # the first `bar.sync`, which all that wait must share
    is_over: bool = False


class Warp(Actor):
    def __init__(self, block: "Block", index: int) -> None:
        grid, cluster = block.grid, block.cluster
        super().__init__(grid.program, block.index, index, next(cluster.new_agent), cluster.agents)
        self.block, self.grid, self.history = block, grid, cluster.history
        self.clock[LAUNCH_BEFORE] = not grid.launch.dependent
        self.registers: list[Any] = list(grid.program.registers)
        self.live = self.active = ALL_LANES >> max(0, 32 * (index + 1) - grid.launch.threads)
        self.path = Path(0, self.live)
        self.paths = [self.path]
        self.local = np.full((32, round_up(grid.program.local_bytes, 16)), 0xFF, np.uint8)
        self.executed = 0
        self.eagerness = grid.random.choice((0.15, 0.5, 1, 1))  # its chance of a turn in a round
        self.fenced = np.zeros_like(self.clock)  # what a relaxed arrival passes on
        self.carry = np.zeros(32, bool)
        self.copies = Groups()
        self.copy_agent = next(cluster.new_agent)  # times the copies that an mbarrier is told of
        self.bulk_stores: dict[int, Groups] = defaultdict(Groups)  # by lane
        self.multiplies = Multiplies()
        self.register_limit = grid.registers
        self.cluster_meeting: Meeting | None = None
        self.phases_seen: dict[tuple[Mbarrier, int], int] = {}
        self.unmet = UnmetAccesses(self.history)

    def settle_lanes(self) -> None:
        """The active lanes have met, or each has released its own accesses."""
        self.unmet.keep_only(self.live & ~self.active)

    def go_on_alone(self) -> None:
        """Before an arrival or a TMA copy, whose release then leaves out the inactive lanes."""
        self.settle_lanes()
        self.unmet.postpone(self.now + 1)


class Block:
    def __init__(self, cluster: "Cluster", index: int, rank: int) -> None:
        grid = self.grid = cluster.grid
        self.cluster, self.index, self.rank, self.base = cluster, index, rank, rank << RANK_SHIFT
        size = grid.program.static_shared_bytes + grid.launch.shared_bytes
        self.shared = SharedMemory(
            size, grid.program.grain, grid.warps, cluster.history, grid.memory.doubts
        )
        self.warps = [Warp(self, index) for index in range(grid.warps)]
        self.warpgroup_agents = [next(cluster.new_agent) for _ in self.warps[::4]]
        self.mbarriers: dict[int, Mbarrier] = {}
        self.meetings: dict[int, Meeting] = {}
        self.spare_registers = 0  # for each lane of one warp
        self.must_outlive: list[Access] = []
        self.exit: Site | None = None

    def mbarrier(self, offset: int, warp: Warp) -> Mbarrier:
        barrier = self.mbarriers.get(offset)
        if barrier and not warp.history.unknown(barrier.init.number, warp.clock):
            return barrier
        sync = (
            "__syncthreads()"
            if warp.block is self
            else "a sync of the whole cluster, which __syncthreads() is not"
        )
        raise FaultError(
            Fault.BARRIER_NOT_READY,
            f"{self.barrier_name(offset)} is not known to be initialised yet. Its mbarrier.init "
            f"must be followed by fence_mbarrier_init, and then by {sync}.",
            *([barrier.init.site.location] if barrier else []),
        )

    def barrier_name(self, offset: int) -> str:
        return f"the mbarrier at byte {offset - SHARED_START} of block {self.index}"

    def outlive(self, access: Access) -> None:
        if self.exit:
            raise FaultError(Fault.EXITED_BLOCK, self.too_early(access), self.exit.location)
        self.must_outlive.append(access)

    def too_early(self, access: Access) -> str:
        is_own = access.site.actor.block_index == self.index
        why = access.why_unfinished()[1] if is_own and access.why_unfinished else _STAY
        return (
            f"block {self.index} can exit before the {access.name} at {access.site.location} has "
            f"finished with its shared memory. {why}"
        )


_STAY = (
    "A block must not exit while a peer can still signal it: wait for the last signal, or sync "
    "the cluster."
)


class Cluster:
    def __init__(self, grid: "Grid", index: int) -> None:
        self.grid, self.index, size = grid, index, grid.launch.cluster
        self.agents = 1 + size * (3 * grid.warps + MOST_MBARRIERS)
        self.new_agent = count(1)
        self.history = History(self.agents)
        self.blocks = [Block(self, index * size + rank, rank) for rank in range(size)]
        self.warps = [warp for block in self.blocks for warp in block.warps]
        self.meeting: Meeting | None = None
        self.flags: dict[int, Array] = {}  # what an atomic access passes on, by its address

    def block_at(self, address: int) -> tuple[Block, int]:
        """Of a shared address, with the offset there."""
        rank, offset = divmod(address, 1 << RANK_SHIFT)
        if not 0 <= rank < len(self.blocks):
            raise FaultError(
                Fault.OUT_OF_BOUNDS,
                f"shared address {address:#x} would lie in the block of rank {rank}, and the "
                f"cluster has {len(self.blocks)}. Check the rank, and the launch's `cluster`.",
            )
        return self.blocks[rank], offset


class Grid:
    def __init__(self, step: Step, program: Program, memory: GlobalMemory, random: Random) -> None:
        self.kernel, self.launch, self.program = step.kernel, step.launch, program
        self.memory, self.random = memory, random
        self.runs = [0] * len(program.instructions)  # how often a warp has run each
        self.warps = ceil_div(self.launch.threads, 32)  # in a block
        self.registers = round_up(step.kernel.entries[self.launch.entry].registers, 8)
        # By their parameters' addresses, each with the bytes of the buffer that it skips.
        self.tensor_maps: dict[int, tuple[Buffer, Tiling, int]] = {}
        self.parameters: dict[object, list[Array]] = {}  # as each ld.param found them
        self.round = 0
        self.progress = 0  # rises with whatever could end a wait
        self.events: list[tuple[int, float, Callable[[], None]]] = []
        self.repeated_wait: tuple[Site, str] | None = None
        self.chains: list[Chain] = []

    def later(self, event: Callable[[], None]) -> None:
        """At once, soon, or after most warps have run as far as they can."""
        due = self.round + self.random.choice((0, 1, 3, 10, 40))
        heapq.heappush(self.events, (due, self.random.random(), event))
