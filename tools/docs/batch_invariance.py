"""The tables of what tools/batch_invariance.py measured."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

from harness.report.formats.table import Page, Table
from harness.storage.stored import StoredFormat

NAME = "batch_invariance.json"
FILE = StoredFormat("timing of batch invariance", "measure again", kind="batch_invariance")


def batch_invariance_page(checkout: Path) -> Page:
    if not (path := checkout / "reports" / NAME).exists():
        return []
    record = FILE.load(path, dict)
    rows, groups = record["rows"], dict[str, list[Any]]()
    for row in rows:
        groups.setdefault(row["group"], []).append(row)
    summary = [_summary(name, own) for name, own in (groups | {"all": rows}).items()]
    return [
        f"Untuned and spaced, in bf16 on {record['machine']['gpu']}. A speed is the invariant "
        "mode's, as a share of the default mode's.",
        Table("", ["group", "shapes", "geometric mean", "lowest", "on"], summary),
        Table("", ["shape", "default", "invariant", "speed"], [_cells(row) for row in rows]),
    ]


def _summary(name: str, rows: list[Any]) -> list[str]:
    mean, worst = geometric_mean(row["speed"] for row in rows), min(rows, key=lambda x: x["speed"])
    return [name, str(len(rows)), f"{mean:.3f}", f"{worst['speed']:.3f}", worst["shape"]]


def _cells(row: dict[str, Any]) -> list[str]:
    times = (f"{row['microseconds'][mode]:.1f} us" for mode in ("default", "invariant"))
    return [row["shape"], *times, f"{row['speed']:.3f}"]
