"""The tables of models.json, which examples/models.py writes."""

import re
from pathlib import Path
from statistics import geometric_mean

from harness.report.formats.table import Page, Table
from harness.report.formats.values import byte_size, duration, number, ratio
from harness.report.pages.rows import INCOMPLETE, quotient
from harness.storage.models import MODELS_FILE, Model, Models, Times
from harness.storage.results import OK

_LAYERS = re.compile(r"^\d+ layers, ")
_AGREEMENT = (
    "A difference is the norm of the change as a share of the tensor's own, for the tensor that "
    "changes most. Peak memory is that of an eager step, beyond the weights and the cache."
)


def models_page(path: Path) -> Page:
    models = MODELS_FILE.load(path, Models)
    rows = models.rows
    timed = [row for row in rows if row.status == OK and not row.mode]
    tables = [
        _as_users_run_them([row for row in rows if row.mode]),
        Table.of("Replayed as CUDA graphs", [_times(row, row.graph_microseconds) for row in timed]),
        Table.of("Eager", [_times(row, row.eager_microseconds) for row in timed]),
        Table.of("Agreement and memory", [_agreement(row) for row in rows], [_AGREEMENT]),
    ]
    return [*_conditions(models), *(table for table in tables if len(table.columns) > 1)]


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
    return [Table.of("", records), " ".join([mean, *_conditions(models)])]


def _conditions(models: Models) -> list[str]:
    machine = models.machine
    setup = (
        f"bf16 on {machine.gpu}, PyTorch {machine.torch}, transformers "
        f"{machine.transformers}, {'with' if machine.tuning_table else 'without'} a tuning "
        "table. A speed above 1 is faster than PyTorch."
    )
    failures = [f"{r.title}: {r.status} ({r.detail})." for r in models.rows if r.status != OK]
    return [setup, *([] if models.complete else [INCOMPLETE]), *failures]


def _speeds_in_mean(rows: list[Model]) -> dict[str, float]:
    timed = [(row, row.microseconds) for row in rows if row.status == OK and row.microseconds]
    return {row.title: t.before / t.after for row, t in timed if row.in_mean and t.before}


def _as_users_run_them(rows: list[Model]) -> Table:
    timed = [(row, row.microseconds) for row in rows if row.status == OK and row.microseconds]
    cells = [
        {"model": row.title, "mode": row.mode or ""}
        | _times(row, times)
        | {"standard error": number(row.standard_error, ".1%")}
        for row, times in timed
    ]
    speeds = _speeds_in_mean(rows).values()
    notes = []
    if speeds:
        notes.append(
            f"The geometric mean of {len(speeds)} of these {len(rows)} workloads is "
            f"{ratio(geometric_mean(speeds))}, and the lowest of them is {ratio(min(speeds))}."
        )
        notes += [f"The mean leaves out {row.title}." for row in rows if not row.in_mean]
    return Table.of("Whole models", cells, notes)


def _times(row: Model, times: Times | None) -> dict[str, str]:
    before, after = (times.before, times.after) if times else (None, None)
    cells = {"model": row.title, "PyTorch": duration(before), "accelerated": duration(after)}
    return cells | {"speed": ratio(quotient(before, after))}


def _agreement(row: Model) -> dict[str, str]:
    differences = row.difference or row.graph_difference or row.eager_difference
    return {
        "model": row.title,
        "outputs differ by": number(differences.get("outputs"), ".1e"),
        "gradients differ by": number(differences.get("gradients"), ".1e"),
        "peak, PyTorch": byte_size(row.peak_bytes.get("before")),
        "peak, accelerated": byte_size(row.peak_bytes.get("after")),
    }
