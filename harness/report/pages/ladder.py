"""The stages of a GEMM, or the steps of a memory-bound op, by problem and beside the baselines."""

from collections.abc import Iterable, Sequence
from statistics import median

from harness.report.formats.table import Page, Table
from harness.report.formats.values import decimal, duration, number, percent, ratio
from harness.report.pages import rows as common
from harness.report.pages.rows import CUBLAS, NO_ROWS, PYTORCH, TUNED, footer, label, quotient
from harness.spec.dtypes import DTYPES
from harness.storage.results import OK, ORDINARY_PRODUCT, Results, Row

COPY = "copy"
_BANDWIDTH = "TB/s counts each element as read once and written once; gain is over the step before."


class Ladder:
    """The stages on one problem, in the order that they ran, and a row for each baseline."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.first, self.baselines = rows, rows[0], _baselines(rows)
        self.title = common.problem_name(self.first)
        self.gains = [None, *map(_gain, rows, rows[1:])]  # each over the stage before

    def row(self, name: str) -> Row | None:
        return next((row for row in [*self.rows, *self.baselines] if label(row) == name), None)


def ladders(results: Results) -> list[Ladder]:
    return list(map(Ladder, common.grouped(results.rows, common.problem_name).values()))


def share(row: Row | None) -> float | None:
    """Its speed against its op's baseline: cuBLAS for a GEMM, and otherwise a copy."""
    if row is None or row.status != OK:
        return None
    return row.vs_cublas if row.op == "gemm" else row.vs_copy


def stage_labels(results: Results) -> list[str]:
    return list(dict.fromkeys(map(label, results.rows)))


def short_titles(problems: list[Ladder]) -> list[str]:
    """`4096³` for a cube, and the type only where the problems differ in it."""
    rows = [problem.first for problem in problems]
    if len(set(map(common.variant, rows))) > 1:
        return [problem.title for problem in problems]
    return [f"{row.m}³" if row.m == row.n == row.k else row.shape for row in rows]


def dtype_names(results: Results) -> str:
    return " and ".join(dict.fromkeys(row.dtype for row in results.rows))


def ladder_page(results: Results) -> Page:
    return [*(_tables(results, "stage") or [NO_ROWS]), *ladder_footer(results)]


def bandwidth_page(results: Results) -> Page:
    tables = _tables(results, "step")
    return [*tables, _BANDWIDTH if tables else NO_ROWS, *footer(results)]


def stage_cells(row: Row, gain: float | None, peak_tflops: float | None) -> dict[str, str]:
    if row.status != OK:
        return {"time": row.status}
    if row.op != "gemm":
        return {
            "time": duration(row.microseconds),
            "TB/s": number(common.terabytes_per_second(row)),
            "% of a copy": percent(row.vs_copy),
            "gain": ratio(gain, places=2),
            "without dependent launch": percent(row.vs_copy_without_dependent_launch),
        }
    return {
        "time": duration(row.microseconds),
        "TFLOP/s": decimal(row.tflops),
        "% of cuBLAS": percent(row.vs_cublas),
        "% of peak": percent(quotient(row.tflops, _peak_in(row.dtype, peak_tflops))),
        "gain": ratio(gain, places=2),
        "error": number(row.error),
        f"vs {TUNED}": common.against_tuned(row),
        "verdict": row.verdict or "",
        "without dependent launch": ratio(row.vs_tuned_without_dependent_launch),
    }


def ladder_footer(results: Results) -> list[str]:
    timed = [row for row in results.rows if row.status == OK]
    meanings = {
        "gain is over the stage before": any(any(ladder.gains) for ladder in ladders(results)),
        "error is a share of the checker's bound": any(row.error is not None for row in timed),
        "brackets hold the 95% interval": any(row.vs_tuned_low is not None for row in timed),
    }
    key = "; ".join(meaning for meaning, shown in meanings.items() if shown)
    conditions, *caveats = footer(results)
    return [conditions, *([f"{key.capitalize()}."] if key else []), *caveats]


def _tables(results: Results, heading: str) -> Page:
    tables, peak = [], results.machine.peak_tflops
    for ladder in ladders(results):
        lines = [*zip(ladder.rows, ladder.gains, strict=True)]
        lines += [(row, None) for row in ladder.baselines]
        records = [{heading: label(row)} | stage_cells(row, gain, peak) for row, gain in lines]
        notes = common.failure_notes(ladder.rows, label)
        if any(row.baseline == ORDINARY_PRODUCT for row in ladder.rows):
            notes.append(f"Both baselines run {ORDINARY_PRODUCT}.")
        tables.append(Table.of(ladder.title, records, notes))
    return tables


def _peak_in(dtype: str, peak_of_16_bits: float | None) -> float | None:
    """Tensor cores take as many bytes a clock of any type."""
    if peak_of_16_bits is None or dtype not in DTYPES:
        return peak_of_16_bits
    return peak_of_16_bits * 2 / DTYPES[dtype].size


def _gain(before: Row, row: Row) -> float | None:
    if before.status != OK or row.status != OK:
        return None
    # Each stage is timed beside the baseline, so going through it cancels the clock's drift.
    return quotient(share(row), share(before)) or quotient(before.microseconds, row.microseconds)


def _baselines(rows: Sequence[Row]) -> list[Row]:
    """Every stage was timed beside them, so each gets the median of its times."""
    first, timed = rows[0], [row for row in rows if row.status == OK]
    if first.op == "gemm":
        cublas, tuned = list(map(common.cublas_time, timed)), list(map(common.tuned_time, timed))
        speed = _median(map(quotient, cublas, tuned))
        found = [(CUBLAS, _median(cublas), 1.0), (TUNED, _median(tuned), speed)]
    else:
        copy = _median(row.copy_microseconds for row in timed)
        torch = _median(row.torch_microseconds for row in timed)
        found = [(COPY, copy, 1.0), (PYTORCH, torch, quotient(copy, torch))]
    problem = first.m, first.n, first.k, first.dtype, first.epilogue
    return [
        Row(name, *problem, OK, time, op=first.op, vs_cublas=speed, vs_copy=speed)
        for name, time, speed in found
        if time
    ]


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return median(known) if known else None
