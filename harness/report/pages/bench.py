"""A benchmark's tables: by shape, by group, and weighted by how often each call is made."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from harness.report.formats.table import Page, Table
from harness.report.formats.values import count, decimal, duration, percent, ratio, valued
from harness.report.pages import grouped
from harness.report.pages import rows as common
from harness.report.pages.rows import (
    CUBLAS,
    TUNED,
    cublas_time,
    mean,
    problem_name,
    quotient,
    tuned_time,
)
from harness.spec.dtypes import DTYPES
from harness.storage.results import OK, Results, Row

VERDICTS = {"win": "wins", "tie": "ties", "loss": "losses"}
NO_SHAPES = "No shape was measured."
RATIOS = f'Ratios are speeds against {TUNED}, except "vs {CUBLAS}", which is its first pick.'
SHAPE_KEY = 'Brackets hold the 95% interval. "Untuned" is the cost model\'s pick.'
GROUP_KEY = "A group's figures are geometric means over its timed shapes."
_TRITON_KEY = '"vs Triton" is against an ordinary tiled kernel, without TMA.'
_LISTED = 10


class Group:
    def __init__(self, name: str, rows: list[Row]) -> None:
        self.name, self.rows = name, rows
        self.timed = [row for row in rows if row.status == OK]
        self.ranked = sorted((row for row in self.timed if row.vs_tuned), key=speed)
        self.vs_tuned = mean(row.vs_tuned for row in self.timed)
        self.verdicts = Counter(row.verdict for row in self.timed)
        self.unfused = [row.baseline for row in self.timed if row.baseline]


def groups(results: Results) -> list[Group]:
    unnamed = "other" if any(map(_group_name, results.rows)) else "all"
    members = common.grouped(results.rows, lambda row: _group_name(row) or unnamed)
    return [Group(name, rows) for name, rows in members.items()]


def speed(row: Row) -> float:
    """Against tuned cuBLASLt, for a row that was compared with it."""
    return row.vs_tuned or 0.0


def bench_page(results: Results) -> Page:
    if not results.rows:
        return [NO_SHAPES, *bench_footer(results)]
    ordinary, against_torch = split(results)
    page: list[Table | str] = []
    if ordinary.rows:
        page += [shape_table(ordinary, "By shape"), group_table(ordinary, "By group")]
        page.append(f"{RATIOS} {SHAPE_KEY} {GROUP_KEY}")
    if rows := against_torch.rows:
        title = f"Against {common.PYTORCH}, by"
        page += [
            grouped.shape_table(rows, f"{title} shape"),
            grouped.group_table(rows, f"{title} group"),
        ]
        page.append(grouped.KEY)
    answer = workload_page(results) if has_call_counts(results) else []
    return [*page, *bench_footer(results), *answer]


def split(results: Results) -> tuple[Results, Results]:
    """The ordinary products, and those whose baseline is PyTorch."""
    ordinary = [row for row in results.rows if not (row.products or row.torch_runs)]
    others = [row for row in results.rows if row.products or row.torch_runs]
    return replace(results, rows=ordinary), replace(results, rows=others)


def bench_footer(results: Results) -> list[str]:
    has_triton = any(row.triton_microseconds for row in results.rows)
    return common.footer(results) + [_TRITON_KEY] * has_triton


def shape_table(results: Results, title: str) -> Table:
    found, weighted = groups(results), has_call_counts(results)
    records = [
        _shape_cells(row, group.name if len(found) > 1 else "", weighted)
        for group in found
        for row in group.rows
    ]
    return Table.of(title, records, common.failure_notes(results.rows, problem_name))


def group_table(results: Results, title: str) -> Table:
    found = groups(results)
    notes = [
        f"{group.name}: for {len(group.unfused):,} of {len(group.timed):,} shapes, {TUNED} was "
        f"not one fused kernel: {'; '.join(dict.fromkeys(group.unfused))}"
        for group in found
        if group.unfused
    ]
    notes += [note for group in found for note in common.peer_notes(group.name, group.rows)]
    return Table.of(title, list(map(group_cells, found)), notes)


def group_cells(group: Group) -> dict[str, str]:
    rows, worst = group.timed, ""
    if group.ranked:
        slowest = group.ranked[0]
        worst = valued(f"{ratio(speed(slowest))} at {problem_name(slowest)}", speed(slowest))
    auto = [row.auto_vs_cublas for row in rows if row.auto_vs_cublas]
    untuned_shares = [quotient(row.untuned_vs_tuned, row.vs_tuned) for row in rows]
    return {
        "group": group.name,
        "shapes": count(len(group.rows)),
        f"vs {TUNED}": ratio(group.vs_tuned),
        f"vs {CUBLAS}": ratio(mean(row.vs_cublas for row in rows)),
        **{plural: count(group.verdicts[verdict]) for verdict, plural in VERDICTS.items()},
        "not timed": count(len(group.rows) - len(rows) or None),
        "% of floor": percent(mean(quotient(r.floor_microseconds, r.microseconds) for r in rows)),
        "untuned": ratio(mean(row.untuned_vs_tuned for row in rows)),
        "untuned, % of tuned": percent(mean(untuned_shares)),
        "without dependent launch": ratio(mean(r.vs_tuned_without_dependent_launch for r in rows)),
        "vs Triton": ratio(mean(quotient(r.triton_microseconds, r.microseconds) for r in rows)),
        f"auto vs {CUBLAS}": ratio(mean(auto)),
        f"auto vs {TUNED}": ratio(mean(map(_auto_vs_tuned, rows))),
        "auto runs cuBLASLt": count(
            sum(r.auto_backend == "cublas" for r in rows) if auto else None
        ),
        "auto's worst": ratio(min(auto, default=None)),
        "worst": worst,
    }


def _auto_vs_tuned(row: Row) -> float | None:
    return quotient(row.auto_vs_cublas, quotient(row.vs_cublas, row.vs_tuned))


def _shape_cells(row: Row, group: str, weighted: bool) -> dict[str, str]:
    figures = {
        "verdict": row.verdict or "",
        f"vs {TUNED}": common.against_tuned(row),
        f"vs {CUBLAS}": ratio(row.vs_cublas),
        "time": duration(row.microseconds),
        "TFLOP/s": decimal(row.tflops),
        **common.energy_cells(row),
        "% of floor": percent(quotient(row.floor_microseconds, row.microseconds)),
        "untuned": ratio(row.untuned_vs_tuned),
        "without dependent launch": ratio(row.vs_tuned_without_dependent_launch),
        "vs Triton": ratio(quotient(row.triton_microseconds, row.microseconds)),
        f"auto vs {CUBLAS}": ratio(row.auto_vs_cublas),
    }
    return {
        "problem": problem_name(row),
        "group": group,
        "calls": count(row.calls) if weighted else "",
        **(figures if row.status == OK else dict.fromkeys(figures, "") | {"verdict": row.status}),
        "auto runs": row.auto_backend or "",
        "route": row.route or "",
        "baseline": row.baseline or "",
    }


def _group_name(row: Row) -> str:
    """The two fp8 modes have different baselines, so one mean must not mix them."""
    parts = [row.group]
    if row.dtype in DTYPES and DTYPES[row.dtype].is_fp8:
        parts += ["fp8", "fast" if "fast_accum" in (row.layout or "") else "accurate"]
    return " ".join(filter(None, dict.fromkeys(parts)))


class _Cost(NamedTuple):
    """Microseconds, over all the calls of one or more shapes."""

    name: str
    calls: int
    now: float
    with_matmul: float
    runs: str = ""

    @property
    def saved(self) -> float:
        return self.now - self.with_matmul


def has_call_counts(results: Results) -> bool:
    return any(_calls(row) > 1 for row in results.rows)


def workload_page(results: Results) -> Page:
    """What `matmul` would do to the GEMM time of all the calls."""
    found = [(row, _cost(row)) for row in results.rows]
    costs = sorted((cost for _, cost in found if cost), key=lambda cost: -abs(cost.saved))
    total = _sum("", costs)
    if not total.now:
        return [f"There is no total: no shape has a time for {CUBLAS}."]
    listed, rest = costs[:_LISTED], costs[_LISTED:]
    listed += [_sum(f"the other {len(rest):,}", rest)] if rest else []
    has_torch = any(cost and not cublas_time(row) for row, cost in found)
    missing = [row for row, cost in found if not cost]
    left_out = (
        f"Left out for want of a time: {len(missing):,} of {len(found):,} shapes, "
        f"with {sum(map(_calls, missing)):,} calls."
    )
    records = [
        {
            "problem": cost.name,
            "calls": count(cost.calls),
            "now": duration(cost.now),
            "with matmul": duration(cost.with_matmul),
            "saved": duration(cost.saved),
            "% of all GEMM time saved": percent(cost.saved / total.now),
            "runs": cost.runs,
        }
        for cost in listed
    ]
    return [
        Table.of("The shapes that make the difference", records, [left_out] if missing else []),
        f"GEMM time now: {duration(total.now)} over {total.calls:,} calls, "
        f"with {CUBLAS}'s first pick{f', or else {common.PYTORCH}' * has_torch}.",
        f"GEMM time with matmul: {duration(total.with_matmul)}, "
        f"{ratio(quotient(total.now, total.with_matmul), places=2)} the speed.",
    ]


def _calls(row: Row) -> int:
    return 1 if row.calls is None else row.calls


def _cost(row: Row) -> _Cost | None:
    now = cublas_time(row) or row.torch_microseconds
    if row.auto_backend == "custom":
        runs, after = "ours", row.microseconds if row.status == OK else None
    elif row.auto_vs_cublas:  # untuned, this is the first pick and not the tuned algorithm
        runs, after = "cuBLASLt", quotient(now, row.auto_vs_cublas)
    else:
        runs, after = (TUNED, tuned) if (tuned := tuned_time(row)) else (CUBLAS, now)
    if not now or not after:
        return None
    calls = _calls(row)
    return _Cost(problem_name(row), calls, calls * now, calls * after, runs)


def _sum(name: str, costs: list[_Cost]) -> _Cost:
    calls, now = sum(cost.calls for cost in costs), sum(cost.now for cost in costs)
    return _Cost(name, calls, now, sum(cost.with_matmul for cost in costs))
