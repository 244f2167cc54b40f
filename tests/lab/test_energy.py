"""Power from a counter that moves in steps, and joules in a benchmark's table."""

import json
import time
from dataclasses import replace

import pytest

from harness.lab.timing.energy import PowerMeter, watts_between_steps
from harness.report.formats.markup import page_markdown
from harness.report.pages.bench import shape_table
from harness.storage.results import Machine, Results, Row


def counter(seconds, watts, period):
    return 1e6 + watts * period * (seconds // period)


@pytest.mark.parametrize("period", [0.02, 0.1])
@pytest.mark.parametrize("start", [0.001, 0.047, 0.099])
def test_power_does_not_depend_on_where_the_steps_fall(period, start):
    times = [start + 0.005 * poll for poll in range(290)]
    readings = [(at, counter(at, 690, period)) for at in times]
    assert watts_between_steps(readings) == pytest.approx(690, rel=0.005)


def test_a_counter_that_is_stuck_or_hidden_gives_no_figure():
    assert watts_between_steps([(poll / 200, 5.0) for poll in range(300)]) is None
    with PowerMeter(lambda: None, 0) as meter:
        time.sleep(0.02)
    assert meter.watts is None


def test_the_meter_leaves_out_the_settling():
    started = time.perf_counter()

    def read():
        seconds = time.perf_counter() - started
        return 100 * seconds + 600 * max(0, seconds - 0.3)

    with PowerMeter(read, 0.3) as meter:
        time.sleep(1)
    assert meter.watts == pytest.approx(700, rel=0.15)


def test_joules_keep_format_1_and_show_only_where_they_were_measured(tmp_path):
    plain = Row("matmul", 10_000, 10_000, 10_000, "bf16", "none", "ok", 2800.0)
    metered = replace(plain, joules=1.9, cublas_joules=2.1)
    Results(Machine(), [metered], "bench").save(path := tmp_path / "bench.json")
    assert json.loads(path.read_text())["format"] == 1
    text = page_markdown([shape_table(Results.load(path), "By shape")])
    assert all(part in text for part in ("cuBLAS J/TFLOP", " 0.950 ", " 1.050 "))
    assert "J/TFLOP" not in page_markdown([shape_table(Results(Machine(), [plain]), "By shape")])
