"""What every page and plot of a results file says of its rows, and of how they were measured."""

from collections import Counter
from collections.abc import Callable, Iterable
from statistics import geometric_mean
from typing import TypeVar

from harness.report.formats.values import percent, ratio, valued
from harness.spec.dtypes import DTYPES
from harness.storage.results import OK, ORDINARY_PRODUCT, Results, Row

Item = TypeVar("Item")

CUBLAS = "cuBLAS"
TUNED = "tuned cuBLASLt"
PYTORCH = "PyTorch"
NO_ROWS = "No stage was measured."
INCOMPLETE = "This run is incomplete: it was interrupted, and some rows are missing."


def grouped(items: Iterable[Item], name: Callable[[Item], str]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(name(item), []).append(item)
    return groups


def label(row: Row) -> str:
    knobs = ", ".join(f"{name}={value}" for name, value in row.knobs.items())
    return f"{row.kernel} ({knobs})" if knobs else row.kernel


def variant(row: Row) -> str:
    return row.dtype + ("" if row.epilogue == "none" else f" {row.epilogue}")


def problem_name(row: Row) -> str:
    return f"{row.shape} {variant(row)}" + (f" ({row.layout})" if row.layout else "")


def quotient(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio]
    return geometric_mean(known) if known else None


def compulsory_bytes(row: Row) -> int:
    """If each input is read once and the output written once; 0 where the row cannot tell."""
    if row.dtype not in DTYPES or row.baseline == ORDINARY_PRODUCT:
        return 0
    inputs = (row.m + row.n) * row.k if row.op == "gemm" else row.m * row.n
    size = DTYPES[row.dtype].size
    return inputs * size + row.m * row.n * (1 if row.op == "quantize" else size)


def terabytes_per_second(row: Row) -> float | None:
    return quotient(compulsory_bytes(row) / 1e6, row.microseconds)


def energy_cells(row: Row) -> dict[str, str]:
    """Joules for each 10^12 operations."""
    joules = {"": row.joules, f"{CUBLAS} ": row.cublas_joules, f"{TUNED} ": row.tuned_joules}
    each = {f"{who}J/TFLOP": quotient(own, row.flops / 1e12) for who, own in joules.items()}
    return {name: valued(f"{x:.3f}", x) if x else "" for name, x in each.items()}


def cublas_time(row: Row) -> float | None:
    return row.cublas_microseconds or (row.microseconds or 0) * (row.vs_cublas or 0) or None


def tuned_time(row: Row) -> float | None:
    return row.tuned_microseconds or (row.microseconds or 0) * (row.vs_tuned or 0) or None


def against_tuned(row: Row) -> str:
    speed, low, high = row.vs_tuned, row.vs_tuned_low, row.vs_tuned_high
    if speed is None or low is None or high is None:
        return ratio(speed)
    return valued(f"{ratio(speed)} ({low:.3f}-{high:.3f})", speed)


def failure_notes(rows: Iterable[Row], name: Callable[[Row], str]) -> list[str]:
    return [f"{name(r)}, {r.status}: {r.detail}" for r in rows if r.status != OK and r.detail]


def peer_notes(group: str, rows: Iterable[Row]) -> list[str]:
    """Why a peer has no figure on shapes that were timed."""
    timed = [row for row in rows if row.status == OK]
    return [
        f"{group}: for {shapes:,} of {len(timed):,} shapes, {reason}"
        for reason, shapes in Counter(row.detail for row in timed if row.detail).items()
    ]


def conditions(results: Results) -> str:
    """One line: the machine, the regime and the noise."""
    machine = results.machine
    noises = [row.noise for row in results.rows if row.noise is not None]
    has_gemm = not results.rows or any(row.op == "gemm" for row in results.rows)
    parts = [
        machine.gpu,
        f"cuBLAS {machine.cublas}" if machine.cublas and has_gemm else "",
        f"{machine.regime} timing",
        f"noise up to {percent(max(noises))}" if noises else "",
    ]
    return ", ".join(filter(None, parts))


def caveats(results: Results) -> list[str]:
    return [] if results.complete else [INCOMPLETE]


def footer(results: Results) -> list[str]:
    return [f"{conditions(results)}.", *caveats(results)]
