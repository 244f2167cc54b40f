"""The tables of models before and after `accelerate`."""

import re
from pathlib import Path
from statistics import geometric_mean

from harness.report.formats.table import Page, Table
from harness.report.formats.values import byte_size, duration, number, percent, ratio
from harness.report.pages.rows import INCOMPLETE, quotient
from harness.storage.models import FAILED, MODELS_FILE, Model, Models, Times
from harness.storage.results import OK

_LAYERS = re.compile(r"^\d+ layers, ")
_DIFFERENCE = (
    "A difference is the norm of the change as a share of the tensor's own, for the tensor that "
    "changes most."
)
ERROR = (
    "An error is the distance from an fp32 run as a share of the tensor's norm, for the worst "
    "tensor. In a mixture, both sides take the experts that the fp32 run chose."
)
_PEAK = "Peak memory is that of an eager step, beyond the weights and the cache."
REACH = (
    "GEMM time is what PyTorch spends on the forward products with weights. Attention and "
    "convolutions are no part of it."
)


def models_page(path: Path) -> Page:
    models = MODELS_FILE.load(path, Models)
    rows = models.rows
    timed = [row for row in rows if row.status == OK and not row.mode]
    ran = [row for row in rows if row.status != FAILED or row.error]
    tables = [
        _as_users_run_them([row for row in rows if row.mode]),
        Table.of("Replayed as CUDA graphs", [_times(row, row.graph_microseconds) for row in timed]),
        Table.of("Eager", [_times(row, row.eager_microseconds) for row in timed]),
        Table.of("Agreement and memory", [_agreement(row) for row in ran], [_key(rows)]),
        Table.of("Left to PyTorch", [cells for row in rows for cells in _missed(row)]),
    ]
    return [*setup_notes(models), *(table for table in tables if len(table.columns) > 1)]


def models_summary_page(path: Path) -> Page:
    """Each model's worst and best workload, of those in the mean."""
    models = MODELS_FILE.load(path, Models)
    speeds = _speeds_in_mean(models.rows)
    if not speeds:
        return []
    by_model: dict[str, list[str]] = {}
    for title in sorted(speeds, key=speeds.__getitem__):
        model, _, workload = title.partition(", ")
        by_model.setdefault(model, []).append(
            f"{_LAYERS.sub('', workload)}: {ratio(speeds[title])}"
        )
    records = [
        {"model": model, "worst workload": worst, "best workload": rest[-1] if rest else "the same"}
        for model, (worst, *rest) in by_model.items()
    ]
    losses = sum(speed < 1 for speed in speeds.values())
    mean = (
        f"The geometric mean of {len(speeds)} of the {len(models.rows)} workloads is "
        f"{ratio(geometric_mean(speeds.values()))}, with {losses} slower than PyTorch."
    )
    return [Table.of("", records), " ".join([mean, *setup_notes(models)])]


def setup_notes(models: Models) -> list[str]:
    machine = models.machine
    setup = (
        f"bf16 on {machine.gpu}, PyTorch {machine.torch}, transformers "
        f"{machine.transformers}, {'with' if machine.tuning_table else 'without'} a tuning "
        "table. A speed above 1 is faster than PyTorch."
    )
    failures = [f"{r.title}: {r.status} ({r.detail})." for r in models.rows if r.status != OK]
    notes = dict.fromkeys(note for row in models.rows for note in row.notes)
    return [setup, *([] if models.complete else [INCOMPLETE]), *notes, *failures]


def _speeds_in_mean(rows: list[Model]) -> dict[str, float]:
    timed = [(row, row.microseconds) for row in rows if row.status == OK and row.microseconds]
    return {row.title: t.before / t.after for row, t in timed if row.in_mean and t.before}


def _as_users_run_them(rows: list[Model]) -> Table:
    timed = [(row, row.microseconds) for row in rows if row.status == OK and row.microseconds]
    cells = [
        {"model": row.title, "mode": row.mode or ""}
        | _times(row, times)
        | {"standard error": number(row.standard_error, ".1%")}
        | reach_cells(row)
        for row, times in timed
    ]
    speeds = _speeds_in_mean(rows).values()
    notes = []
    if len(speeds) > 1:
        notes.append(
            f"The geometric mean of {len(speeds)} of these {len(rows)} workloads is "
            f"{ratio(geometric_mean(speeds))}, and the lowest of them is {ratio(min(speeds))}."
        )
        notes += [f"The mean leaves out {row.title}." for row in rows if not row.in_mean]
    if any(row.reach for row, _ in timed):
        notes.append(REACH)
    return Table.of("Whole models", cells, notes)


def _times(row: Model, times: Times | None) -> dict[str, str]:
    before, after = (times.before, times.after) if times else (None, None)
    cells = {"model": row.title, "PyTorch": duration(before), "accelerated": duration(after)}
    return cells | {"speed": ratio(quotient(before, after))}


def reach_cells(row: Model) -> dict[str, str]:
    if not row.reach:
        return {}
    return {"GEMM time reached": percent(row.reach.reached), "fused": percent(row.reach.fused)}


def _missed(row: Model) -> list[dict[str, str]]:
    return [
        {"model": row.title, "layers": missed.layers, "count": str(missed.count)}
        | {"GEMM time": percent(missed.share), "reason": missed.reason}
        for missed in (row.reach.missed if row.reach else ())
    ]


def error_cells(row: Model) -> dict[str, str]:
    cells = {}
    for part in ("outputs", "gradients"):
        errors = row.error.get(part)
        for side, name in (("before", "PyTorch"), ("after", "accelerated")):
            error = number(getattr(errors, side), ".1e") or "not finite" if errors else ""
            cells[f"{part}' error, {name}"] = error
    return cells


def _key(rows: list[Model]) -> str:
    has_errors = any(row.error for row in rows)
    has_differences = any(row.difference for row in rows) or not has_errors
    return " ".join([*[_DIFFERENCE] * has_differences, *[ERROR] * has_errors, _PEAK])


def _agreement(row: Model) -> dict[str, str]:
    differences = row.difference or row.graph_difference or row.eager_difference
    return {
        "model": row.title,
        "outputs differ by": number(differences.get("outputs"), ".1e"),
        "gradients differ by": number(differences.get("gradients"), ".1e"),
        **error_cells(row),
        "peak, PyTorch": byte_size(row.peak_bytes.get("before")),
        "peak, accelerated": byte_size(row.peak_bytes.get("after")),
    }
