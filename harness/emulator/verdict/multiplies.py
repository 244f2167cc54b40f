"""Traces a wrong element back through the wgmmas that made it, to the rows and k that they read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.emulator.findings import Fault, Finding, spans
from harness.emulator.machine.boxes import Box, Chain, Multiply, OperandRead
from harness.emulator.machine.ordering import Site
from harness.emulator.program import Array
from harness.emulator.verdict.values import counting_faults

_SAMPLED = 8  # an `OperandRead` has every eighth k


class _Traced(NamedTuple):
    """Where an operand's elements came from."""

    read: OperandRead
    box: Box  # that held the first of them
    loaded_at: Site
    rows: Array  # for each row that landed together with the first
    ks: Array  # for each of those rows
    is_in_box: Array  # of those rows

    @property
    def name(self) -> str:
        return self.box.buffer.name

    def needed(self, index: tuple[int, ...]) -> tuple[int, ...]:
        """The box's last coordinates, for the product at this place."""
        return tuple(at % axis.size for at, axis in zip(index, self.box.tiling.batch, strict=False))

    def is_of(self, index: tuple[int, ...]) -> bool:
        return self.box.outer == self.needed(index)

    @property
    def k_range(self) -> Array:
        return (self.ks[0][:, None] + np.arange(_SAMPLED)).ravel()


def _traced(read: OperandRead | None) -> _Traced | None:
    if read is None or not (first := read.history.accesses.get(read.writers[0, 0])):
        return None
    if not isinstance(first.origin, Box):
        return None
    history, rows, ks = read.history, np.full(read.writers.shape, -1), np.zeros_like(read.offsets)
    for number in np.unique(read.writers[read.writers > 0]):
        box, here = history.accesses[number].origin, read.writers == number
        together = all(of[number] == of[first.number] for of in (history.agent, history.time))
        if isinstance(box, Box) and together and box.buffer is first.origin.buffer:
            rows[here], ks[here] = box.coordinates(read.offsets[here])
    kept = (rows >= 0).all(axis=1)
    if not kept.any():
        return None
    in_box = read.writers[kept, 0] == first.number
    return _Traced(read, first.origin, first.site, rows[kept, 0], ks[kept], in_box)


def _operands(multiply: Multiply) -> tuple[_Traced, _Traced] | None:
    """A, then the weights, whichever side of the wgmma each is on."""
    left, right = _traced(multiply.left), _traced(multiply.right)
    if not left or not right:
        return None
    return (right, left) if right.name == "A" else (left, right)


def _finding(site: Site, message: str, *others: Site) -> Finding:
    return Finding(Fault.WRONG_RESULT, message, tuple(each.location for each in (site, *others)))


def explain_multiplies(
    chains: list[Chain],
    row: int,
    col: int,
    k: int,
    store: Site,
    band: tuple[Array, Array],
    index: tuple[int, ...],
) -> Finding | None:
    """`band` is the rows and the columns round the element that the storing warpgroup wrote.

    `index` is the place of its product in a batch, or its group.
    """
    own = [chain for chain in chains if chain.multiplies[0].site.actor is store.actor]
    for chain in own:
        if finding := next(_misreadings(chain), None):
            return finding
    traced = {chain: pair for chain in chains if (pair := _operands(chain.multiplies[0]))}
    feeding = [
        chain
        for chain, (a, b) in traced.items()
        if row in a.rows and col in b.rows and b.name != "UP" and a.is_of(index) and b.is_of(index)
    ]
    own = [chain for chain in own if chain in traced]
    if own and not set(own) & set(feeding):
        chain = min(
            own,
            key=lambda c: (
                abs(traced[c][0].rows - row).min() + abs(traced[c][1].rows - col).min(),
                sum(not each.is_of(index) for each in traced[c]),
            ),
        )
        a, b = traced[chain]
        if other := next((each for each in (a, b) if not each.is_of(index)), None):
            return _finding(
                chain.multiplies[0].site,
                f"this wgmma read {other.name}{list(other.box.outer)}, and output row {row} needs "
                f"{other.name}{list(other.needed(index))}. Check the TMA load's last coordinates.",
                other.loaded_at,
                store,
            )
        operand, axis, wanted = (
            (a, "rows", band[0]) if row not in a.rows else (b, "columns", band[1])
        )
        rows = operand.rows
        if operand.read is chain.multiplies[0].left:  # of the whole warpgroup
            rows = rows[0] - store.actor.index % 4 * 16 + np.arange(64)
        if list(rows) == list(wanted):
            return None  # the right rows were multiplied, and then stored in the wrong places
        return _finding(
            chain.multiplies[0].site,
            f"this wgmma read {operand.name}'s rows {spans(rows)} for output {axis} "
            f"{spans(wanted)}. Check where its descriptor starts, the coordinates of the "
            "TMA load, and where the sums are stored.",
            operand.loaded_at,
            store,
        )
    return _miscounted(feeding, f"D[{row}, {col}]", k) if feeding else None


def _misreadings(chain: Chain) -> Iterator[Finding]:
    first = _operands(chain.multiplies[0])
    for multiply in chain.multiplies:
        if not first or not (pair := _operands(multiply)):
            return
        site, (a, b) = multiply.site, pair
        for operand, at_first in zip(pair, first, strict=True):
            if why := _misread_tile(operand):
                yield _finding(site, why, operand.loaded_at)
            if operand.rows[0] != at_first.rows[0]:
                yield _finding(
                    site,
                    f"this wgmma adds {operand.name}'s rows {spans(operand.rows)} to the sums of "
                    f"its rows {spans(at_first.rows)}. {_loaded(operand)}",
                    operand.loaded_at,
                )
        if a.name == b.name:
            yield _finding(
                site, f"both of this wgmma's operands are {a.name}.", a.loaded_at, b.loaded_at
            )
        if list(a.k_range) != list(b.k_range):
            yield _finding(
                site,
                f"this wgmma multiplies {a.name}'s k = {spans(a.k_range)} by {b.name}'s k = "
                f"{spans(b.k_range)}. {_loaded(a)} {_loaded(b)}",
                a.loaded_at,
                b.loaded_at,
            )


def _loaded(operand: _Traced) -> str:
    matrix = operand.box.buffer.matrix
    x, y = ("the row", "k") if matrix and matrix.is_column_major else ("k", "the row")
    return (
        f"TMA loaded that box of {operand.name} from x = {operand.box.x}, y = {operand.box.y}, "
        f"where x is {x} and y is {y}."
    )


def _misread_tile(operand: _Traced) -> str | None:
    descriptor, name, stored = operand.read.descriptor, operand.name, operand.box.tiling.swizzle
    if descriptor.swizzle != stored:
        return (
            f"this wgmma reads {name} with a swizzle of {descriptor.swizzle} bytes, and its "
            f"tensor map stored it with a swizzle of {stored}."
        )
    offsets = (
        f"a stride offset of {descriptor.stride} bytes and a leading offset of {descriptor.leading}"
    )
    if (np.diff(operand.rows[operand.is_in_box]) != 1).any():
        return (
            f"this wgmma read {name}'s rows {spans(operand.rows)}, which do not follow one "
            f"another. Its descriptor has {offsets}; eight lines of the box take "
            f"{8 * operand.box.tiling.box[0] * operand.box.tiling.dtype.size} bytes."
        )
    if (operand.ks != operand.ks[0]).any():
        return (
            f"this wgmma read {name}'s rows at different k: {spans(np.unique(operand.ks[:, 0]))}. "
            f"Its descriptor has {offsets}. {_loaded(operand)}"
        )
    return None


def _miscounted(chains: list[Chain], element: str, k: int) -> Finding | None:
    """Each k must go into an element once."""
    times, dropped, steps = np.zeros(k, int), np.zeros(k, bool), []
    for chain in chains:
        for multiply in chain.multiplies:
            if not (pair := _operands(multiply)):
                return None
            ks = pair[0].k_range
            steps.append((multiply, pair[0]))
            inside = ks[(ks >= 0) & (ks < k)]
            if chain.dropped_by:
                dropped[inside] = True
            else:
                times[inside] += 1
    missing = np.flatnonzero(times == 0)
    if dropped[missing].any():
        return _finding(
            next(chain.dropped_by for chain in chains if chain.dropped_by),
            f"{element} is summed without k = {spans(missing)}: this wgmma does not accumulate, "
            "and so overwrites those sums before anything has read them.",
        )
    if not (faults := counting_faults(times)):
        return None
    first = [operand for _, operand in steps[:4]]
    moves = [
        str(operand.read.descriptor.start - first[0].read.descriptor.start) for operand in first
    ]
    return _finding(
        steps[0][0].site,
        f"{element} is summed {faults}. Its first wgmmas read k = "
        f"{', then '.join(spans(operand.k_range) for operand in first)}, from descriptors that are "
        f"advanced by {', '.join(moves)} bytes; one wgmma takes 32 bytes of K.",
        first[0].loaded_at,
    )
