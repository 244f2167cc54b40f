"""The table of what examples/expert_layer.py measured."""

from pathlib import Path
from typing import Any

from harness.report.formats.table import Page, Table
from harness.storage.results import OK
from harness.storage.stored import StoredFormat

_FILE = StoredFormat("timing of expert layers", "measure again", kind="expert_layer")
_SIZES = {"tokens": "T", "hidden": "H", "intermediate": "I", "experts": "E", "top_k": "k"}
_RATES = [(side, way) for way in ("forward", "backward") for side in ("ours", "pytorch")]


def expert_layer_page(checkout: Path) -> Page:
    if not (path := checkout / "reports" / "expert_layer.json").exists():
        return []
    record = _FILE.load(path, dict)
    heading = [*_SIZES.values(), "forward", "PyTorch's", "backward", "PyTorch's"]
    machine = record["machine"]
    method = f"TFLOP/s in {record['dtype']} on {machine['gpu']}, with PyTorch {machine['torch']}."
    return [Table("", heading, [_cells(row) for row in record["rows"]]), method]


def _cells(row: dict[str, Any]) -> list[str]:
    is_ok = row["status"] == OK
    rates = [f"{row['tflops'][side][way]:.0f}" if is_ok else row["status"] for side, way in _RATES]
    return [*(str(row[size]) for size in _SIZES), *rates]
