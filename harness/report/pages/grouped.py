"""A benchmark's batched, grouped, expert, quantised and tf32 rows, whose baseline is PyTorch."""

from collections.abc import Sequence

from harness.report.formats.table import Table
from harness.report.formats.values import count, decimal, duration, percent, ratio, valued
from harness.report.pages import rows as common
from harness.report.pages.rows import PYTORCH, TUNED, mean, problem_name, quotient
from harness.storage.results import OK, Row

KEY = (
    f'Ratios are speeds. "Untuned" is the cost model\'s pick, and is "vs {PYTORCH}" where nothing '
    "was tuned. A group's figures are geometric means over its timed shapes."
)
_UNTUNED, _THEIRS = f"untuned vs {PYTORCH}", f"{PYTORCH} runs"


def shape_table(rows: Sequence[Row], title: str) -> Table:
    records = [
        {"problem": problem_name(row), "group": row.group or ""}
        | (_figures(row) if row.status == OK else {"time": row.status})
        for row in rows
    ]
    return Table.of(title, records, common.failure_notes(rows, problem_name))


def group_table(rows: Sequence[Row], title: str) -> Table:
    groups = common.grouped(rows, lambda row: row.group or "all")
    notes = [note for name, own in groups.items() for note in common.peer_notes(name, own)]
    if not any(row.torch_microseconds or row.detail for row in rows):
        notes.append(f"{PYTORCH} was not installed.")
    return Table.of(title, [_group_cells(*group) for group in groups.items()], notes)


def _figures(row: Row) -> dict[str, str]:
    return {
        _UNTUNED: ratio(row.untuned_vs_torch),
        f"vs {PYTORCH}": ratio(row.vs_torch),
        f"vs {TUNED}": common.against_tuned(row),
        "time": duration(row.microseconds),
        PYTORCH: duration(row.torch_microseconds),
        _THEIRS: row.torch_runs or "",
        "TFLOP/s": decimal(row.tflops),
        "% of floor": percent(quotient(row.floor_microseconds, row.microseconds)),
        "auto runs": row.auto_backend or "",
        "route": row.route or "",
    }


def _group_cells(name: str, rows: Sequence[Row]) -> dict[str, str]:
    timed, worst = [row for row in rows if row.status == OK], ""
    if speeds := [(r.untuned_vs_torch, problem_name(r)) for r in timed if r.untuned_vs_torch]:
        speed, where = min(speeds)
        worst = valued(f"{ratio(speed)} at {where}", speed)
    allowed = (quotient(row.torch_microseconds, row.floor_microseconds) for row in timed)
    return {
        "group": name,
        "shapes": count(len(rows)),
        "not timed": count(len(rows) - len(timed) or None),
        _THEIRS: "; ".join(dict.fromkeys(row.torch_runs for row in rows if row.torch_runs)),
        _UNTUNED: ratio(mean(row.untuned_vs_torch for row in timed)),
        f"vs {PYTORCH}": ratio(mean(row.vs_torch for row in timed)),
        "the floor allows": ratio(mean(allowed), places=2),
        f"vs {TUNED}": ratio(mean(row.vs_tuned for row in timed)),
        "% of floor": percent(mean(quotient(r.floor_microseconds, r.microseconds) for r in timed)),
        "worst, untuned": worst,
    }
