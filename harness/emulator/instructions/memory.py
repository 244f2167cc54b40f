"""Loads, stores and atomics, and the conversions between kinds of address."""

from collections.abc import Callable

import numpy as np

from harness.emulator.instructions.decoding import (
    SCALAR,
    SCOPE,
    SPACE,
    WINDOW_BASES,
    Decoder,
    Family,
    Operation,
    Outcome,
    Source,
    bytes_of,
    dtype_of,
    nothing,
)
from harness.emulator.machine.access import check_alignment, load, store
from harness.emulator.machine.global_memory import GUARD
from harness.emulator.machine.grid import ALL_LANES, Signal, Warp, numbers_of
from harness.emulator.machine.ordering import Site
from harness.emulator.machine.shared_memory import ATOMIC
from harness.emulator.program import FIRST_ARRAY, PARAMETERS, RANK_SHIFT, WINDOW_BITS, Array

family = Family()

_ORDER = rf"(?:\.weak|\.(volatile|relaxed|acquire|release|acq_rel))?{SCOPE}"
_CACHING = r"(?:\.(?:nc|ca|cg|cs|lu|cv|wb|wt|L[12]::\w+))*"
_VALUES = rf"(?:\.v[248])?\.({SCALAR})"
_UPDATES: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.asarray(np.where(old == expected, new, old)),
    "inc": lambda old, most: np.where(old >= most, 0, old + 1),
    "dec": lambda old, most: np.where((old == 0) | (old > most), most, old - 1),
}


def rows_of(warp: Warp, sources: list[Source]) -> Array:
    """The bytes that each lane holds in these registers."""
    rows = [source(warp).view(np.uint8).reshape(32, -1) for source in sources]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)


def _synchronise(warp: Warp, addresses: Array) -> None:
    """Whoever makes an atomic access learns what those before it at that address knew."""
    flags = warp.block.cluster.flags
    for address in set(addresses.tolist()):
        if address in flags:
            warp.acquire(flags[address])
        flags[address] = warp.release()
    warp.sync_lanes()
    warp.settle_lanes()
    warp.grid.progress += 1


@family.form(rf"ldu?{_ORDER}{SPACE}{_CACHING}{_VALUES}")
def _load(d: Decoder, order: str | None, space: str | None, kind: str) -> Operation:
    if d.items(1)[0].startswith("retval"):  # printf's
        return nothing
    writes, address, raw = d.targets(0, kind), d.address(1, space), f"u{bytes_of(kind)}"
    size = len(writes) * bytes_of(kind)
    is_parameter = d.items(1)[0].partition("+")[0] in d.program.entry.parameters

    def fetched(warp: Warp, lanes: Array) -> list[Array]:
        addresses = address(warp).take(lanes)
        if order:
            _synchronise(warp, addresses)
        site = Site(d.instruction, warp)
        values = load(warp, site, addresses, size, lanes, ATOMIC if order else "load")
        columns = np.zeros((len(writes), 32), raw)
        columns[:, lanes] = values.view(raw).T
        return list(columns)

    def run(warp: Warp) -> Outcome:
        if not is_parameter:
            columns = fetched(warp, numbers_of(warp.active))
        elif not (columns := warp.grid.parameters.get(d, [])):
            columns = warp.grid.parameters[d] = fetched(warp, numbers_of(ALL_LANES))
        for write, column in zip(writes, columns, strict=True):
            write(warp, column)
        return Signal.YIELD if order else None

    return run


@family.form(r"(?:st\.param\..*|prefetchu?\..*|createpolicy\..*|applypriority\..*)")
def _hint(d: Decoder) -> Operation:
    """`st.param` passes an argument to printf, which prints nothing here."""
    return nothing


@family.form(rf"st{_ORDER}{SPACE}{_CACHING}{_VALUES}")
def _store(d: Decoder, order: str | None, space: str | None, kind: str) -> Operation:
    address, reads = d.address(0, space), d.sources(1, kind)

    def run(warp: Warp) -> None:
        lanes = numbers_of(warp.active)
        addresses, values = address(warp).take(lanes), rows_of(warp, reads).take(lanes, axis=0)
        store(
            warp, Site(d.instruction, warp), addresses, values, lanes, ATOMIC if order else "store"
        )
        if order:
            _synchronise(warp, addresses)

    return run


@family.form(rf"(atom|red)((?:\.[\w:]+)*?)\.({'|'.join(_UPDATES)})((?:\.[\w:]+)*?)\.({SCALAR})")
def _atomic(d: Decoder, name: str, before: str, update: str, after: str, kind: str) -> Operation:
    """The compiler writes its modifiers in any order."""
    words = {word.partition("::")[0] for word in (before + after).split(".")}
    orders = {"relaxed", "acquire", "release", "acq_rel", "cta", "cluster", "gpu", "sys"}
    if words - orders - {"", "global", "shared", "noftz"}:
        raise d.not_modelled("this instruction")
    first, size, dtype = int(name == "atom"), bytes_of(kind), dtype_of(kind)
    write = d.target(0 if first else "_", kind)
    address = d.address(first, "shared" if "shared" in words else None)
    reads = [d.source(text, kind) for text in d.operands[first + 1 :]]

    def run(warp: Warp) -> Outcome:
        site, addresses = Site(d.instruction, warp), address(warp)
        operands = [read(warp).reshape(32, -1) for read in reads]
        old = np.zeros_like(operands[0])
        for lane in numbers_of(warp.active)[:, None]:
            old[lane] = load(warp, site, addresses[lane], size, lane, ATOMIC).view(dtype)
            new = _UPDATES[update](old[lane], *(operand[lane] for operand in operands))
            store(warp, site, addresses[lane], new.astype(dtype).view(np.uint8), lane, ATOMIC)
        write(warp, old.ravel())
        if first or "release" in words:
            _synchronise(warp, addresses[numbers_of(warp.active)])
        return Signal.YIELD if first else None

    return run


@family.form(r"discard(?:\.global)?\.L2")
def _discard(d: Decoder) -> Operation:
    address = d.address(0, None)

    def run(warp: Warp) -> None:
        memory, junk = warp.grid.memory, np.full((1, 128), GUARD, np.uint8)
        for line in address(warp)[numbers_of(warp.active)].tolist():
            check_alignment(line, 128)
            buffer = memory.buffer_at(line)
            offset = line - buffer.base
            memory.write(buffer, np.array([offset]), junk, Site(d.instruction, warp))
            buffer.writers[offset : offset + 128] = 0
        memory.counts.pop(d.instruction, None)  # it moves no data

    return run


@family.form(rf"cvta(\.to)?{SPACE}\.u64")
def _convert_address(d: Decoder, from_generic: str | None, space: str) -> Operation:
    shift = WINDOW_BASES.get(space, 0) * (-1 if from_generic else 1)
    return d.elementwise(lambda address: address + shift, "s64", "s64")


@family.form(r"isspacep\.(global|shared|local|param)(?:::cluster)?")
def _is_in_space(d: Decoder, space: str) -> Operation:
    if space == "global":
        return d.elementwise(lambda at: at >> WINDOW_BITS >= FIRST_ARRAY - 1, "pred", "s64")
    window = WINDOW_BASES.get(space, PARAMETERS << WINDOW_BITS) >> WINDOW_BITS
    return d.elementwise(lambda at: at >> WINDOW_BITS == window, "pred", "s64")


@family.form(r"mapa(?:\.shared::cluster)?\.(u32|u64)")
def _map_to_block(d: Decoder, kind: str) -> Operation:
    rank_bits = dtype_of(kind).type(0xFF << RANK_SHIFT)
    return d.elementwise(lambda at, rank: at & ~rank_bits | rank << RANK_SHIFT, kind, kind, "u32")
