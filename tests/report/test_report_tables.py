"""Tables, CSV and the files of a report. Every figure in here is invented."""

import csv
import io
import subprocess
import sys
from dataclasses import replace

import pytest
from report_samples import CHECKOUT, COUNTERS, MACHINE, cells, full_ladder, measured

from harness.report.formats.markup import escape, page_markdown
from harness.report.formats.spreadsheet import rows_csv
from harness.report.formats.table import Table
from harness.report.formats.terminal import print_table
from harness.report.pages.ladder import ladder_page
from harness.report.pages.profile import profile_table
from harness.report.render import print_tables, write_reports
from harness.spec.errors import InputError
from harness.storage.profile import Profile
from harness.storage.results import Machine, Results, Row
from tools.docs.tables import headline_page, machine_facts


def minimal(kernel="mine", shape=(1000, 200, 64), status="ok", **fields):
    speeds = {"microseconds": 10.0, "vs_cublas": 0.5, "vs_tuned": 0.4} if status == "ok" else {}
    return Row(kernel, *shape, "fp16", "none", status, **(speeds | fields))


def test_a_stage_has_every_figure():
    table = ladder_page(full_ladder())[1]
    assert table.title == "4096x4096x4096 fp16"
    assert cells(table, "07_persistent") == {
        "stage": "07_persistent",
        "time": "183.3 us",
        "TFLOP/s": "749.7",
        "% of cuBLAS": "102.0%",
        "% of peak": "75.8%",
        "gain": "1.09x",
        "error": "0.25",
        "vs tuned cuBLASLt": "1.010x (1.006-1.014)",
        "verdict": "win",
        "without dependent launch": "1.000x",
    }
    assert cells(table, "01_naive")["gain"] == ""
    assert table.rows[-2][:4] == ["cuBLAS", "187.0 us", "735.0", "100.0%"]
    assert table.rows[-1][:4] == ["tuned cuBLASLt", "185.1 us", "742.3", "101.0%"]


@pytest.mark.parametrize(("dtype", "share"), [("bf16", "75.8%"), ("e4m3", "37.9%")])
def test_the_peak_is_that_of_the_inputs_type(dtype, share):
    results = full_ladder()
    results = replace(results, rows=[replace(row, dtype=dtype) for row in results.rows])
    assert cells(ladder_page(results)[1], "07_persistent")["% of peak"] == share


def test_a_minimal_row_implies_its_baselines_and_has_no_empty_column():
    table, footer = ladder_page(Results(Machine(), [minimal(knobs={"SLOTS": 3})]))
    assert table.columns == ["stage", "time", "TFLOP/s", "% of cuBLAS", "vs tuned cuBLASLt"]
    assert table.rows == [
        ["mine (SLOTS=3)", "10.0 us", "2.6", "50.0%", "0.400x"],
        ["cuBLAS", "5.00 us", "5.1", "100.0%", ""],
        ["tuned cuBLASLt", "4.00 us", "6.4", "125.0%", ""],
    ]
    assert footer == "unknown GPU, burst timing."


def test_a_wrong_stage_gets_no_speed_and_gives_no_gain():
    results = replace(full_ladder(), complete=False)
    results.rows[3] = replace(results.rows[3], status="wrong", detail="NaN at (0, 1)")
    page = ladder_page(results)
    assert page[0].rows[3] == ["04_tma", "wrong"] + [""] * 8
    assert cells(page[0], "05_wgmma_warpspec")["gain"] == ""
    assert page[0].notes == ["04_tma, wrong: NaN at (0, 1)"]
    assert "incomplete" in page[-1]
    assert headline_page(results)[0].rows[3] == ["04_tma", "wrong", "60.0%", "61.0%"]


def test_piped_tables_do_not_wrap_or_obey_markup(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    results = full_ladder()
    results.rows.append(minimal("[/red]:smile:\x1b[2J", status="hung", detail="word " * 40))
    print_tables(results)
    output = capsys.readouterr().out
    line = "07_persistent 183.3 us 749.7 102.0% 75.8% 1.09x 0.25 1.010x (1.006-1.014) win 1.000x"
    assert line.split() in [each.split() for each in output.splitlines()]
    assert f"[/red]:smile:?[2J, hung: {'word ' * 40}" in output
    assert "Test GPU, cuBLAS 13.1, burst timing, noise up to 0.6%." in output


@pytest.mark.parametrize("width", [50, 80, 120])
def test_a_narrow_terminal_loses_no_cell(capsys, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_tables(full_ladder())
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= width
    for table in ladder_page(full_ladder())[:3]:
        assert all(cell in output for row in table.rows for cell in row)


def test_a_cell_wider_than_the_terminal_folds_within_its_row(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(Table("", ["name", "n"], [["x" * 30, "1"], ["short", "2"]]))
    output = capsys.readouterr().out
    assert output.count("x") == 30
    assert output.splitlines()[-1].split() == ["short", "2"]


def test_csv_holds_numbers_and_no_formula():
    row = minimal("=1+1", detail=" @x\nmore", knobs={"SLOTS": 3}, other={"-new": -2.5})
    (record,) = csv.DictReader(io.StringIO(rows_csv([row])))
    assert (record["kernel"], record["detail"]) == ("'=1+1", "' @x\nmore")
    assert (record["m"], record["vs_cublas"], record["noise"]) == ("1000", "0.5", "")
    assert (record["knobs"], record["'-new"]) == ("SLOTS=3", "-2.5")
    assert float(record["tflops"]) == pytest.approx(2.56)


def test_markdown_is_escaped_but_stage_names_stay_readable():
    assert escape("05_wgmma_warpspec") == "05_wgmma_warpspec"
    assert escape("a|b <i> _c_ *d*\ne") == r"a\|b \<i\> \_c\_ \*d\*<br>e"


def test_the_headline_gives_the_last_verdicts():
    text = page_markdown(headline_page(full_ladder()))
    assert "| % of cuBLAS | 2048³ | 4096³ | 8192³ |\n|---|--:|--:|--:|\n" in text
    assert "| 01_naive | 0.8% | 0.7% | 0.1% |" in text
    assert "07_persistent runs 1.030x at 2048³ (a win), 1.010x at 4096³ (a win), " in text
    assert "1.005x at 8192³ (a tie). Measured in fp16 on Test GPU" in text


AWKWARD = {
    "no rows": [],
    "all failed": [minimal(status="did not compile", detail="line 1\nline 2")],
    "no ratios": [minimal(vs_cublas=None, vs_tuned=None)],
    "zeros": [minimal(shape=(0, 0, 0), vs_cublas=0.0), minimal("b", (0, 0, 0))],
    "odd names": [
        minimal("$\\frac$ 核\ud800"),
        minimal("matmul", vs_cublas=6.0),
        replace(minimal(shape=(1, 7, 9)), dtype="e4m3", epilogue="bias"),
    ],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", AWKWARD.values(), ids=AWKWARD)
def test_awkward_results_still_get_every_report(rows, tmp_path):
    results = Results(Machine(), rows)
    print_tables(results)
    page_markdown(headline_page(results))
    paths = write_reports(results, tmp_path)
    endings = [".csv", ".md", ".png", "_by_size.png", "_roofline.png"]
    assert [path.name for path in paths] == [f"ladder{ending}" for ending in endings]
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths[2:])


def test_an_unknown_kind_and_an_unwritable_folder_are_bad_input(tmp_path):
    with pytest.raises(InputError, match="kind 'later'"):
        print_tables(Results(MACHINE, [], kind="later"))
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"):
        write_reports(Results(MACHINE, []), tmp_path / "file")


def test_tables_do_not_load_matplotlib():
    code = "import sys, harness.report.render, tools.docs.pages; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=CHECKOUT, text=True).split()
    assert "harness.report.render" in loaded
    assert "matplotlib" not in loaded


def test_a_profile_stands_beside_cublas():
    theirs = replace(COUNTERS, function="nvjet", bank_conflicts=None, stalls={"gmma": 70})
    table = profile_table(Profile("04_tma", "4096x4096x4096 fp16", "Test GPU", COUNTERS, theirs))
    assert table.columns == ["counter", "04_tma", "cuBLAS"]
    assert ["DRAM read", "250.0 MB", "250.0 MB"] in table.rows
    assert ["bank conflicts", "12,345", "-"] in table.rows
    assert table.rows[-2:] == [
        ["stall reason 1", "barrier 41%", "gmma 70%"],
        ["stall reason 2", "wait 20%", "-"],
    ]
    assert profile_table(Profile("x", "p", "g", COUNTERS, None)).columns == ["counter", "x"]


@pytest.mark.parametrize(("regime", "is_shown"), [("burst", False), ("sustained", True)])
def test_power_is_shown_only_where_the_timing_outlasts_nvmls_average(regime, is_shown):
    row = replace(measured("04_tma", 2048, 0.5), power_watts=234)
    facts = machine_facts(Results(replace(MACHINE, regime=regime), [row]))
    assert ("234 W" in facts.values()) == is_shown
