"""The instructions that set up, signal and poll an mbarrier."""

import numpy as np

from harness.emulator.findings import Fault, Location
from harness.emulator.instructions.decoding import SCOPE, SPACE, Decoder, Family, Operation, Outcome
from harness.emulator.machine.access import SHARED_BASE, check_alignment
from harness.emulator.machine.grid import MOST_MBARRIERS, Block, Wait, Warp, numbers_of
from harness.emulator.machine.mbarrier import Mbarrier
from harness.emulator.machine.ordering import Site

family = Family()

_BYTES = 8
_ORDER = rf"(?:\.release|\.acquire|(\.relaxed))?{SCOPE}"
_IN_THE_WAY = Fault.OUT_OF_BOUNDS, "Those bytes are an mbarrier, which nothing else may touch."


def _place(warp: Warp, address: int) -> tuple[Block, int]:
    block, offset = warp.block.cluster.block_at(address - SHARED_BASE)
    check_alignment(offset, _BYTES, "an mbarrier's address")
    block.shared.check_range(offset, offset + _BYTES)
    return block, offset


def barrier_at(warp: Warp, address: int) -> tuple[Block, Mbarrier]:
    block, offset = _place(warp, address)
    return block, block.mbarrier(offset, warp)


@family.form(rf"mbarrier\.init{SPACE}\.b64")
def _init(d: Decoder, space: str | None) -> Operation:
    address, count = d.address(0, space), d.source(1, "u32")

    def run(warp: Warp) -> None:
        site = Site(d.instruction, warp)
        for lane in numbers_of(warp.active):
            block, offset = _place(warp, address(warp).item(lane))
            if (agent := next(block.cluster.new_agent)) >= block.cluster.agents:
                raise d.not_modelled(f"more than {MOST_MBARRIERS} mbarriers in a block")
            init = warp.history.add("mbarrier.init", site)
            name = block.barrier_name(offset)
            block.mbarriers[offset] = Mbarrier(name, count(warp).item(lane), agent, init)
            occupant = warp.history.add("mbarrier.init", site, ended=False)
            occupant.why_unfinished = lambda: _IN_THE_WAY
            block.shared.writers[block.shared.cells(np.array([offset]), _BYTES)] = occupant.number

    return run


@family.form(rf"mbarrier\.inval{SPACE}\.b64")
def _invalidate(d: Decoder, space: str | None) -> Operation:
    address = d.address(0, space)

    def run(warp: Warp) -> None:
        for lane in numbers_of(warp.active):
            block, offset = _place(warp, address(warp).item(lane))
            block.mbarriers.pop(offset, None)
            block.shared.writers[block.shared.cells(np.array([offset]), _BYTES)] = 0

    return run


@family.form(rf"mbarrier(\.arrive)?(\.expect_tx)?{_ORDER}{SPACE}\.b64")
def _signal(d: Decoder, arrives: str, expects: str, relaxed: str, space: str | None) -> Operation:
    first = int(bool(arrives))
    write, address = d.target(0 if arrives else "_", "b64"), d.address(first, space)
    amount = d.source([*d.operands, "1"][first + 1], "u32")  # of bytes, or else of arrivals

    def run(warp: Warp) -> None:
        site, phases = Site(d.instruction, warp), np.zeros(32, np.uint64)
        addresses, amounts = address(warp), amount(warp)
        warp.go_on_alone()
        for lane in numbers_of(warp.active):
            block, barrier = barrier_at(warp, addresses.item(lane))
            phases[lane] = barrier.phase
            if block is not warp.block:
                arrival = warp.history.add("arrival", site)
                block.outlive(arrival)
                if relaxed:  # it passes on no time of the warp's, so the phase stands in
                    warp.history.end(arrival, barrier.agent, barrier.phase + 1)
            if expects:
                barrier.expect(amounts.item(lane), site)
            if arrives:
                known = warp.fenced if relaxed else warp.clock
                barrier.arrive(1 if expects else amounts.item(lane), site, known)
        warp.release()
        warp.grid.progress += 1
        write(warp, phases)

    return run


@family.form(rf"mbarrier\.(test|try)_wait(\.parity)?{_ORDER}{SPACE}\.b64")
def _poll(d: Decoder, name: str, by_parity: str, relaxed: str, space: str | None) -> Operation:
    write, address = d.target(0, "pred"), d.address(1, space)
    awaited = d.source(2, "u32" if by_parity else "u64")

    def run(warp: Warp) -> Outcome:
        site, addresses, parities = Site(d.instruction, warp), address(warp), awaited(warp) & 1
        lanes, passed, wait = numbers_of(warp.active), np.zeros(32, bool), None
        for at, parity in set(
            zip(addresses[lanes].tolist(), parities[lanes].tolist(), strict=True)
        ):
            barrier = barrier_at(warp, at)[1]
            if barrier.phase % 2 == parity:
                wait = _wait_for(barrier, site)
                continue
            passed |= (addresses == at) & (parities == parity)
            warp.acquire(barrier.known)
            warp.sync_lanes()
            warp.last_phase = barrier.ended
            if name == "try":
                _note_repeat(warp, barrier, site)
        write(warp, passed)
        return wait

    return run


def _wait_for(barrier: Mbarrier, site: Site) -> Wait:
    """The poll has failed. Its loop need not go round again until the phase has ended."""
    phase = barrier.phase

    def explain() -> tuple[str, list[Location]]:
        lacking, places = barrier.shortfall()
        return f"phase {phase} (parity {phase % 2}) of {barrier.name}. {lacking}", places

    return Wait(site, lambda: barrier.phase != phase, explain, barrier)


def _note_repeat(warp: Warp, barrier: Mbarrier, site: Site) -> None:
    """Legal, but in a ring it means that a lap was taken for the one before."""
    key = barrier, warp.active
    if warp.phases_seen.get(key) == barrier.phase and not warp.grid.repeated_wait:
        warp.grid.repeated_wait = site, barrier.name
    warp.phases_seen[key] = barrier.phase
