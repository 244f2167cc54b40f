"""A warp's loads and stores, sent by their generic addresses to the memory that holds them."""

from collections.abc import Iterator

import numpy as np

from harness.emulator.findings import Fault, FaultError
from harness.emulator.machine.grid import Block, Warp
from harness.emulator.machine.lanes import Unmet
from harness.emulator.machine.ordering import Access, Site
from harness.emulator.machine.shared_memory import bank_passes
from harness.emulator.program import LOCAL, RANK_SHIFT, SHARED, WINDOW_BITS, Array

SHARED_BASE, LOCAL_BASE = SHARED << WINDOW_BITS, LOCAL << WINDOW_BITS


def check_alignment(address: int, size: int, what: str = "the address") -> None:
    if address % size:
        raise FaultError(
            Fault.MISALIGNED,
            f"{what} must be a multiple of {size} bytes, and is {address % size} past one.",
        )


def load(
    warp: Warp, site: Site, addresses: Array, size: int, lanes: Array, name: str = "load"
) -> Array:
    """A row of `size` bytes for each address. Any but a "load" is made by the warp as a whole."""
    values = np.empty((len(addresses), size), np.uint8)
    for part, low, high in _by_memory(addresses, size):
        at, own = addresses[part], lanes[part]
        if low >> WINDOW_BITS == SHARED:
            block, offsets, access = _in_shared(warp, site, name, at, low, high)
            is_plain = name == "load"
            _count(warp, site, *bank_passes(offsets, own, size, is_plain))
            values[part] = block.shared.read(
                offsets, size, access, own if is_plain else None, block is not warp.block
            )
            if is_plain:
                warp.unmet.add(Unmet(block.shared, access, offsets, size, own))
        elif low >> WINDOW_BITS == LOCAL:
            values[part] = warp.local[own[:, None], _in_local(warp, at, size, high)]
        else:
            buffer = warp.grid.memory.buffer_at(low)
            values[part] = warp.grid.memory.read(buffer, at - buffer.base, size, site)
    return values


def store(
    warp: Warp, site: Site, addresses: Array, values: Array, lanes: Array, name: str = "store"
) -> list[tuple[Block, Access]]:
    """Returns the accesses to shared memory that it made."""
    size, made = values.shape[1], []
    for part, low, high in _by_memory(addresses, size):
        at, own = addresses[part], lanes[part]
        if low >> WINDOW_BITS == SHARED:
            block, offsets, access = _in_shared(warp, site, name, at, low, high)
            _count(warp, site, *bank_passes(offsets, own, size))
            block.shared.write(offsets, values[part], access, None if "matrix" in name else own)
            if name == "store":
                warp.unmet.add(Unmet(block.shared, access, offsets, size, own))
            made.append((block, access))
        elif low >> WINDOW_BITS == LOCAL:
            warp.local[own[:, None], _in_local(warp, at, size, high)] = values[part]
        else:
            buffer = warp.grid.memory.buffer_at(low)
            warp.grid.memory.write(buffer, at - buffer.base, values[part], site)
    return made


def _count(warp: Warp, site: Site, passes: int, conflicts: int) -> None:
    counts = warp.grid.memory.counts[site.instruction]
    counts.shared_passes += passes
    counts.bank_conflicts += conflicts


def _by_memory(addresses: Array, size: int) -> Iterator[tuple[slice | Array, int, int]]:
    """The addresses that lie together, with the range of bytes that they span."""
    listed = addresses.tolist()
    if np.bitwise_or.reduce(addresses) % size:
        check_alignment(next(address for address in listed if address % size), size)
    low, high = min(listed), max(listed)
    if low >> RANK_SHIFT == high >> RANK_SHIFT:
        yield slice(None), low, high + size
        return
    for region in np.unique(addresses >> RANK_SHIFT):
        part = addresses >> RANK_SHIFT == region
        yield part, int(addresses[part].min()), int(addresses[part].max()) + size


def _in_shared(
    warp: Warp, site: Site, name: str, addresses: Array, low: int, high: int
) -> tuple[Block, Array, Access]:
    block, first = warp.block.cluster.block_at(low - SHARED_BASE)
    block.shared.check_range(first, first + high - low)
    access = warp.history.add(name, site)
    if block is not warp.block:
        block.outlive(access)
    return block, addresses - (low - first), access


def _in_local(warp: Warp, addresses: Array, size: int, high: int) -> Array:
    if high - LOCAL_BASE > warp.program.local_bytes:
        raise FaultError(
            Fault.OUT_OF_BOUNDS,
            f"it touches byte {high - LOCAL_BASE - 1} of the thread's local arrays, which have "
            f"{warp.program.local_bytes}.",
        )
    return (addresses - LOCAL_BASE)[:, None] + np.arange(size)
