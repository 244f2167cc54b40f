"""Asynchronous copies: cp.async, st.async, and TMA with its swizzle, clipping and multicast.

The bytes move when the copy is issued, and only the news that it has ended comes later. No right
kernel can tell, since touching them in between is reported.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from harness.emulator.findings import Fault, FaultError
from harness.emulator.instructions.decoding import SCALAR, Decoder, Family, Operation, nothing
from harness.emulator.instructions.floats import nearest_tf32
from harness.emulator.instructions.mbarrier import barrier_at
from harness.emulator.instructions.memory import rows_of
from harness.emulator.machine.access import SHARED_BASE, check_alignment, load, store
from harness.emulator.machine.boxes import CHUNK, Box
from harness.emulator.machine.global_memory import Buffer
from harness.emulator.machine.grid import Block, Groups, Warp, numbers_of
from harness.emulator.machine.mbarrier import Mbarrier
from harness.emulator.machine.ordering import NEVER, Access, Site
from harness.emulator.program import RANK_SHIFT, Array

family = Family()

_HINT = r"(?:\.L2::\w+)*"
_COUNTED = r"\.mbarrier::complete_tx::bytes"
_TENSOR = r"(\.tensor\.[2-5]d)?"


class _Span(NamedTuple):
    """The chunks of 16 bytes that one bulk copy moves."""

    buffer: Buffer
    in_global: Array
    bytes_inside: Array  # of each chunk: the rest lies beyond the matrix
    in_shared: Array
    box: Box | None


def _await_group(warp: Warp, groups: Groups, access: Access, prefix: str) -> None:
    """Puts a copy in the open group. `prefix` starts the names of its commit and its wait."""

    def why() -> tuple[Fault, str]:
        if access in groups.open:
            return (
                Fault.MISSING_COMMIT,
                f"No {prefix}.commit_group follows it, so no wait covers it.",
            )
        if warp.history.time[access.number] == NEVER:
            return Fault.MISSING_WAIT, f"No {prefix}.wait_group of the same thread has covered it."
        return (
            Fault.RACE,
            f"Only the thread that ran {prefix}.wait_group knows that it has ended: a barrier "
            "must follow that wait.",
        )

    warp.history.end(access, warp.agent, NEVER)
    access.why_unfinished = why
    groups.open.append(access)


@family.form(rf"cp\.async\.c[ag]\.shared(?:::cta)?\.global{_HINT}")
def _copy(d: Decoder) -> Operation:
    target, source, size = d.address(0, "shared"), d.address(1, None), int(d.text(2), 0)
    extra = d.operands[3 : len(d.operands) - ("cache_hint" in d.instruction.opcode)]
    ignores = bool(extra and (register := d.register(extra[0])) and register.bits == 1)
    given = d.source(extra[0] if extra else str(size), "pred" if ignores else "u32")

    def run(warp: Warp) -> None:
        site, lanes = Site(d.instruction, warp), numbers_of(warp.active)
        sizes = (~given(warp) * size if ignores else given(warp))[lanes]
        values, reads = np.zeros((len(lanes), size), np.uint8), sizes > 0
        if reads.any():
            values[reads] = load(warp, site, source(warp)[lanes[reads]], size, lanes[reads])
            values[np.arange(size) >= sizes[:, None]] = 0
        for _, access in store(warp, site, target(warp)[lanes], values, lanes, "cp.async"):
            _await_group(warp, warp.copies, access, "cp.async")

    return run


@family.form(r"cp\.async(\.bulk)?\.(commit_group|wait_group|wait_all)(?:\.read)?")
def _commit_or_wait(d: Decoder, bulk: str | None, action: str) -> Operation:
    pending = int(d.text(0), 0) if action == "wait_group" else 0

    def run(warp: Warp) -> None:
        lanes = numbers_of(warp.active).tolist()
        for groups in [warp.bulk_stores[lane] for lane in lanes] if bulk else [warp.copies]:
            if action != "wait_group":
                groups.committed.append(groups.open)
                groups.open = []
            while action != "commit_group" and len(groups.committed) > pending:
                for access in groups.committed.pop(0):
                    if warp.history.agent[access.number] == warp.copy_agent:
                        warp.clock[warp.copy_agent] = max(
                            warp.clock[warp.copy_agent], access.number
                        )
                    else:
                        warp.history.end(access, warp.agent, warp.now)

    return run


@family.form(r"cp\.async\.mbarrier\.arrive\.noinc(\.shared(?:::cta)?)?\.b64")
def _arrive_after_copies(d: Decoder, space: str | None) -> Operation:
    address = d.address(0, space and "shared")

    def run(warp: Warp) -> None:
        site, history, known = Site(d.instruction, warp), warp.history, warp.release()
        warp.settle_lanes()

        def why() -> tuple[Fault, str]:
            return Fault.MISSING_WAIT, f"No wait has seen the arrival at {site.location}."

        for access in reversed([*chain(*warp.copies.committed), *warp.copies.open]):
            if history.time[access.number] != NEVER:
                break
            history.end(access, warp.copy_agent, access.number)
            access.why_unfinished = why
        known[warp.copy_agent] = len(history.accesses)

        def arrive(barrier: Mbarrier, lanes: int) -> None:
            barrier.arrive(lanes, site, known)
            warp.grid.progress += 1

        for at, lanes in Counter(address(warp)[numbers_of(warp.active)].tolist()).items():
            warp.grid.later(partial(arrive, barrier_at(warp, at)[1], lanes))

    return run


def _land_later(warp: Warp, block: Block, barrier: Mbarrier, access: Access, size: int) -> None:
    history, known = warp.history, warp.release()

    def land() -> None:
        history.end(access, barrier.agent, barrier.phase + 1)
        barrier.land(size, known)
        warp.grid.progress += 1

    def why() -> tuple[Fault, str]:
        return Fault.MISSING_WAIT, (
            f"Its bytes count on {barrier.name}, and no wait has seen the end of the phase that "
            "they land in. The wait is missing, is for another slot or parity, or the phase "
            "expects too few bytes."
        )

    history.end(access, barrier.agent, NEVER)
    access.why_unfinished = why
    block.outlive(access)
    warp.grid.later(land)


@family.form(rf"st\.async(?:\.weak)?(?:\.shared::cluster)?{_COUNTED}(?:\.v[24])?\.({SCALAR})")
def _store_and_signal(d: Decoder, kind: str) -> Operation:
    space = "shared" if "shared" in d.instruction.opcode else None
    target, reads, signalled = d.address(0, space), d.sources(1, kind), d.address(2, space)

    def run(warp: Warp) -> None:
        site, active, barriers = Site(d.instruction, warp), numbers_of(warp.active), signalled(warp)
        for address in np.unique(barriers[active]).tolist():
            lanes = active[barriers[active] == address]
            barrier, values = barrier_at(warp, address)[1], rows_of(warp, reads)[lanes]
            for block, access in store(warp, site, target(warp)[lanes], values, lanes, "st.async"):
                _land_later(warp, block, barrier, access, values.size)

    return run


def _span_reader(d: Decoder, operand: int, is_tensor: bool) -> Callable[[Warp, int, int], _Span]:
    """For a lane, and the offset in shared memory that it gives."""
    address = d.address(operand, None)
    numbers = d.sources(d.items(operand)[1] if is_tensor else 2, "s32")

    def read(warp: Warp, lane: int, start: int) -> _Span:
        at, values = address(warp).item(lane), [number(warp).item(lane) for number in numbers]
        check_alignment(start, 128 if is_tensor else CHUNK, "the address in shared memory")
        if not is_tensor:
            check_alignment(at, CHUNK, "the global address")
            check_alignment(values[0], CHUNK, "the size")
            buffer, steps = warp.grid.memory.buffer_at(at), np.arange(0, values[0], CHUNK)
            return _Span(
                buffer, at - buffer.base + steps, np.full(len(steps), CHUNK), start + steps, None
            )
        if at not in warp.grid.tensor_maps:
            raise FaultError(
                Fault.OUT_OF_BOUNDS,
                "its tensor map is not one that the plan passed. Take it as a `const "
                "__grid_constant__ TensorMap` parameter, and hand it on by reference.",
            )
        buffer, tiling, skipped = warp.grid.tensor_maps[at]
        if len(values) != (rank := 2 + len(tiling.batch)):
            message = f"it gives {len(values)} coordinates, and {buffer.name}'s map has {rank}."
            raise FaultError(Fault.OUT_OF_BOUNDS, message)
        check_alignment(buffer.start + skipped, CHUNK, "the tensor map's address")
        if tiling.swizzle > tiling.box[0] * tiling.dtype.size:
            raise d.not_modelled("a box that is narrower than its swizzle")
        check_alignment(values[0] * tiling.dtype.size, CHUNK, "the box's first x")
        box = Box(buffer, tiling, skipped, values[0], values[1], tuple(values[2:]), start)
        return _Span(buffer, *box.in_global(), box.in_shared(), box)

    return read


@family.form(
    rf"cp\.async\.bulk{_TENSOR}\.shared::(?:cluster|cta)\.global(?:\.tile)?{_COUNTED}"
    rf"(\.multicast::cluster)?{_HINT}"
)
def _bulk_load(d: Decoder, tensor: str | None, multicast: str | None) -> Operation:
    first = 2 if tensor else 3
    target, span_of = d.address(0, "shared"), _span_reader(d, 1, bool(tensor))
    signalled, mask = d.address(first, "shared"), d.source(first + 1 if multicast else "0", "u16")

    def run(warp: Warp) -> None:
        site, cluster = Site(d.instruction, warp), warp.block.cluster
        warp.go_on_alone()
        for lane in numbers_of(warp.active).tolist():
            own, start = cluster.block_at(target(warp).item(lane) - SHARED_BASE)
            span = span_of(warp, lane, start)
            values = _fetch(warp, site, span)
            offset = cluster.block_at(signalled(warp).item(lane) - SHARED_BASE)[1]
            ranks = mask(warp).item(lane) if multicast else 1 << own.rank
            for rank in range(max(len(cluster.blocks), ranks.bit_length())):
                if ranks >> rank & 1:
                    block, barrier = barrier_at(warp, SHARED_BASE + (rank << RANK_SHIFT) + offset)
                    access = warp.history.add("TMA load", site, is_async=True)
                    access.origin = span.box
                    block.shared.check_range(start, start + values.size)
                    block.shared.write(span.in_shared, values, access, None)
                    _land_later(warp, block, barrier, access, values.size)
                elif multicast and (omitted := cluster.blocks[rank].mbarriers.get(offset)):
                    omitted.left_out_by = site, ranks

    return run


def _fetch(warp: Warp, site: Site, span: _Span) -> Array:
    values, inside = np.zeros((len(span.in_shared), CHUNK), np.uint8), span.bytes_inside > 0
    if inside.any():
        values[inside] = warp.grid.memory.read(span.buffer, span.in_global[inside], CHUNK, site)
        values[np.arange(CHUNK) >= span.bytes_inside[:, None]] = 0
    if span.box and span.box.tiling.tf32:
        return nearest_tf32(values.view(np.float32)).view(np.uint8)
    return values


@family.form(rf"cp\.async\.bulk{_TENSOR}\.global\.shared::cta(?:\.tile)?\.bulk_group{_HINT}")
def _bulk_store(d: Decoder, tensor: str | None) -> Operation:
    span_of, source = _span_reader(d, 0, bool(tensor)), d.address(1, "shared")

    def run(warp: Warp) -> None:
        site = Site(d.instruction, warp)
        warp.go_on_alone()
        for lane in numbers_of(warp.active).tolist():
            block, start = warp.block.cluster.block_at(source(warp).item(lane) - SHARED_BASE)
            span, access = span_of(warp, lane, start), warp.history.add("TMA store", site, True)
            if span.box and min(span.box.x, span.box.y, *span.box.outer) < 0:
                raise FaultError(Fault.OUT_OF_BOUNDS, "only a load takes a negative coordinate.")
            block.shared.check_range(start, start + CHUNK * len(span.in_shared))
            values = block.shared.read(span.in_shared, CHUNK, access, None)
            # Like the hardware, it writes the whole of a chunk that the matrix ends in.
            if (inside := span.bytes_inside > 0).any():
                warp.grid.memory.write(span.buffer, span.in_global[inside], values[inside], site)
            _await_group(warp, warp.bulk_stores[lane], access, "cp.async.bulk")
            block.outlive(access)
        warp.release()  # or the warp would not know its own postponed accesses

    return run


@family.form(r"cp\.async\.bulk\.prefetch\..*")
def _prefetch(d: Decoder) -> Operation:
    return nothing
