"""examples/models.py, at toy sizes on the CPU."""

import json
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness.comparison.worker import Worker, WorkerError
from harness.report.formats.markup import page_markdown
from harness.report.pages.models import models_page
from harness.storage.models import MODELS_FILE
from tools.docs.blocks import block_markdown

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(folder, *flags):
    command = [sys.executable, EXAMPLES / "models.py", "--tiny", "--out", folder, *flags]
    status = subprocess.run(command).returncode
    return status, json.loads((folder / "models.json").read_text())["rows"]


def test_every_workload_runs_and_a_later_run_merges(tmp_path):
    pytest.importorskip("transformers")
    names = list(runpy.run_path(EXAMPLES / "catalogue.py")["WORKLOADS"])
    needs_peft = [] if find_spec("peft") else [name for name in names if "lora" in name]
    folder = tmp_path / "reports"
    folder.mkdir()
    (folder / "models.json").write_text("an earlier run")
    status, rows = run(folder)
    assert [row["name"] for row in rows] == names
    assert [row["name"] for row in rows if row["status"] != "ok"] == needs_peft
    assert status == bool(needs_peft)
    assert [path.read_text() for path in folder.glob("*.?.json")] == ["an earlier run"]
    for row in (row for row in rows if row["status"] == "ok"):
        is_trained = any(word in row["name"] for word in ("lora", "train", "gpt2"))
        assert list(row["error"]) == ["outputs", "gradients"][: 1 + is_trained]
        assert all(1e-4 < errors["before"] < 0.1 for errors in row["error"].values()), row
    assert "GPT-2 small" in block_markdown(tmp_path, "models")
    status, merged = run(folder, "--only", "vit_8", "--merge")
    assert status == 0
    assert [old["name"] for old, new in zip(rows, merged, strict=True) if old != new] == ["vit_8"]


def test_a_worker_outlives_an_error_a_crash_and_a_hang():
    worker = Worker("builtins")
    try:
        for seconds, code, cause in (
            (60, "1 / 0", "ZeroDivisionError"),
            (60, "__import__('os')._exit(7)", "status 7"),
            (0.2, "__import__('time').sleep(60)", "over 0.2 s"),
        ):
            with pytest.raises(WorkerError, match=cause):
                worker.call(seconds, "eval", code)
        assert worker.call(60, "abs", -2) == 2
    finally:
        worker.stop()


def test_the_mean_is_of_the_sound_rows_that_belong_in_it(tmp_path):
    def row(title, before, **more):
        times = {"before": before, "after": 100.0}
        return {"title": title, "status": "ok", "mode": "eager", "microseconds": times} | more

    rows = [row("a", 50), row("b", 800), row("c", 900, in_mean=False), row("d", 1, status="wrong")]
    machine = {"gpu": "H100", "torch": "2.11", "transformers": "5.17", "tuning_table": False}
    MODELS_FILE.save(tmp_path / "models.json", {"machine": machine, "rows": rows, "complete": True})
    text = page_markdown(models_page(tmp_path / "models.json"))
    assert "mean of 2 of these 4 workloads is 2.000x, and the lowest of them is 0.500x" in text
    assert "| 9.000x |" in text and "leaves out c" in text
