"""Follows docs/write-your-own-stage.md word for word.

GEMM_STAIRCASE_INSTALLED may name a folder that holds an installed `harness`, to use that one.
"""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support import assert_prints, in_shell, tutorial_commands

from harness.storage.timeline import Timeline


def follow(commands, tmp_path):
    environment = dict(os.environ)
    if installed := environment.get("GEMM_STAIRCASE_INSTALLED"):
        installed = str(Path(installed).resolve())
        environment["PYTHONPATH"] = os.pathsep.join([installed, environment["PYTHONPATH"]])
        where = "python -c 'import harness.stage; print(harness.stage.STAGES)'"
        stages = f"{installed}/harness/_stages"
        assert_prints(in_shell(where, sys.executable, tmp_path, environment), 0, stages)
    for command in commands:
        done = in_shell(command, sys.executable, tmp_path, environment)
        print(f"$ {command}\n{done.stdout}")
        assert_prints(done, 0)


@pytest.mark.long
def test_the_page_can_be_followed(tmp_path):
    follow([line for line in tutorial_commands() if "harness trace" not in line], tmp_path)
    rows = json.loads((tmp_path / "my_ladder/ladder.json").read_text())["rows"]
    statuses = {row["kernel"]: row["status"] for row in rows}
    assert statuses == {"05_wgmma_warpspec": "ok", "my_kernel": "ok"}
    assert (tmp_path / "my_ladder/ladder.png").stat().st_size > 10_000


@pytest.mark.exclusive  # a trace needs an idle GPU
def test_the_pages_trace(tmp_path):
    needed = re.compile(r"(^sed .*|harness new |harness trace stage )my_kernel")
    follow(filter(needed.search, tutorial_commands()), tmp_path)
    assert Timeline.load(tmp_path / "my_trace/timeline.json").launches[0].grid == 16 * 16
    assert (tmp_path / "my_trace/timeline.png").stat().st_size > 10_000
