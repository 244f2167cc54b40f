"""Explains a wrong result by its values, where no wgmma can be traced back to a TMA load."""

import numpy as np

from harness.emulator.findings import Fault, Finding, spans
from harness.emulator.machine.ordering import Site
from harness.emulator.program import Array
from harness.emulator.verdict.product import Inputs
from harness.emulator.verdict.reference import Reference
from harness.spec.operands import A, B

_RUN = 8  # values along K, which are enough to tell where in an input they came from
_SAMPLES = 200
_WINDOW = 64

_Place = tuple[str, int, int]  # an input's name, a row, and the first k


def explain_fragments(store: Site, inputs: Inputs) -> Finding | None:
    """Looks up in A and B what the storing warp's first mma instructions multiplied."""
    if not store.actor.fragments:
        return None
    places: dict[bytes, _Place] = {}
    for operand in (A, B):
        places |= {run: (operand.name, *at) for run, at in _runs(inputs[operand]).items()}
    for site, *sides in store.actor.fragments:
        first: dict[int, _Place] = {}  # for each place along the instruction's K
        for side in sides:
            found = [(k, places[run]) for run, (_, k) in _runs(side).items() if run in places]
            if not found and (turned := [places[run] for run in _runs(side.T) if run in places]):
                message = (
                    f"this mma takes a block of {turned[0][0]} transposed: what it sums over are "
                    f"the rows {spans(sorted({row for _, row, _ in turned}))}, and not k. Check "
                    "the fragment's row_major or col_major, or ldmatrix's .trans."
                )
                return Finding(Fault.WRONG_RESULT, message, (site.location,))
            for k, place in found:
                if (other := first.setdefault(k, place))[2] != place[2]:
                    message = (
                        f"this mma has {_named(other)} and {_named(place)} at the same place in "
                        "its sum. Compare the swizzle and the pitch by which its operands are "
                        "read with those by which they were stored."
                    )
                    return Finding(Fault.WRONG_RESULT, message, (site.location,))
    return None


def _runs(matrix: Array) -> dict[bytes, tuple[int, int]]:
    values = np.ascontiguousarray(matrix, np.float32).reshape(-1, matrix.shape[-1])
    return {
        run.tobytes(): (row, k)
        for row, line in enumerate(values)
        for k in range(0, len(line) - _RUN + 1, _RUN)
        if (run := line[k : k + _RUN]).all()  # zeros may be padding
    }


def _named(place: _Place) -> str:
    name, row, k = place
    return f"{name}[{row}, {k}-{k + _RUN - 1}]"


def miscounted(got: Array, wrong: Array, right: Reference, inputs: Inputs) -> str | None:
    """Fits how often each k went into a plain product, and speaks only if that gives every wrong
    value round the first."""
    corner = np.argwhere(wrong)[0] // _WINDOW * _WINDOW
    window = wrong[corner[0] : corner[0] + _WINDOW, corner[1] : corner[1] + _WINDOW]
    rows, cols = (np.argwhere(window) + corner).T
    values = got[rows, cols]
    if len(values) < 2 * inputs[A].shape[1] + 16 or not np.isfinite(values).all():
        return None
    products = inputs[A][rows].astype(np.float64) * inputs[B][cols].astype(np.float64)
    times = np.rint(np.linalg.lstsq(products, values)[0])
    slack = 2 * right.allowed[rows, cols].max()
    if not times.any() or (times < 0).any() or (abs(products @ times - values) > slack).any():
        return None
    faults = counting_faults(times)
    return faults and f"D[{rows[0]}, {cols[0]}] and its neighbours are summed {faults}."


def counting_faults(times: Array) -> str:
    """`times` is how often each k went into a sum. Empty if each did once."""
    missing, repeated = np.flatnonzero(times == 0), np.flatnonzero(times > 1)
    faults = [f"without k = {spans(missing)}"] * bool(len(missing))
    faults += [f"with k = {spans(repeated)} more than once"] * bool(len(repeated))
    return " and ".join(faults)


def moved(name: str, got: Array, wrong: Array, right: Reference) -> str | None:
    """One equal value may be chance, so many must have moved the same way."""
    places = np.argwhere(wrong & (got != 0) & np.isfinite(got))
    places = places[np.sort(np.random.default_rng(0).permutation(len(places))[:_SAMPLES])]
    sources = [np.argwhere(abs(right.want - got[r, c]) <= right.allowed) for r, c in places]
    if not sum(map(len, sources)):
        return None
    shifts = np.concatenate([found - place for found, place in zip(sources, places, strict=True)])
    distinct, votes = np.unique(shifts, axis=0, return_counts=True)
    by_chance = len(shifts) / got.size
    if votes.max() < 6 + 4 * by_chance:
        return None
    shift = distinct[votes.argmax()]
    row, col = next(
        p
        for p, found in zip(places, sources, strict=True)
        if (found - p == shift).all(axis=1).any()
    )
    return (
        f"{name}[{row}, {col}] holds the value of {name}[{row + shift[0]}, {col + shift[1]}], and "
        f"about {votes.max() / len(places):.0%} of the wrong ones have moved just as far."
    )
