"""The generated blocks of the docs, from invented figures."""

import json
from dataclasses import replace

import pytest
from report_samples import CHECKOUT, COUNTERS, full_ladder

from harness.storage.profile import Profile
from tools.docs import pages as docs
from tools.docs.blocks import NOT_MEASURED, block_markdown


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    full_ladder().save(tmp_path / "reports/ladder.json")
    for stage, problem in {"03_wmma": "big", "04_tma": "big", "08_other": "small"}.items():
        (tmp_path / "stages" / stage).mkdir(parents=True)
        profile = Profile(stage, problem, "Test GPU", COUNTERS, COUNTERS)
        profile.save(tmp_path / f"reports/ncu/{stage}.json")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def marked(request):
    return f"<!-- generated: {request} -->\nold\n<!-- end generated -->\n"


@pytest.mark.parametrize(
    ("block", "wanted"),
    [
        ("ladder-headline", "| 04_tma | 57.0% | 60.0% | 61.0% |"),
        ("ladder", "**8192x8192x8192 fp16**"),
        ("stage 04_tma", "| 4096x4096x4096 fp16 | 311.7 us | 441.0 | 60.0% | 44.6% | 1.71x |"),
        ("stage 08_other", NOT_MEASURED),
        ("ncu 04_tma", "| counter | 03_wmma | 04_tma | cuBLAS |"),
        ("ncu 03_wmma", "| counter | 03_wmma | cuBLAS |"),
        ("ncu 08_other", "| counter | 08_other | cuBLAS |"),
        ("machine ladder", "| driver | 580.1 |"),
    ],
)
def test_blocks(checkout, block, wanted):
    assert wanted in block_markdown(checkout, block)
    assert block_markdown(checkout / "empty", block) == NOT_MEASURED + "\n"


def test_the_machine_is_shown_once_with_all_that_differs(checkout):
    other = full_ladder()
    other.machine = replace(other.machine, driver="999.9", regime="sustained")
    other.save(checkout / "reports/later/ladder.json")
    text = block_markdown(checkout, "machine ladder,absent,later/ladder")
    assert text.count(other.machine.gpu) == 1
    assert "| ladder | 580.1 |" in text
    assert "| later/ladder | 999.9 |" in text
    assert "sustained" in text


def test_docs_are_checked_then_mended(checkout, capsys):
    example = f"```\n{marked('NAME ARGS')}```\n"
    page = checkout / "stages/04_tma/README.md"
    page.write_text(before := f"{example}above\n{marked('stage 04_tma')}below\n")
    assert docs.main(["--check"]) == 1
    assert "stages/04_tma/README.md is stale" in capsys.readouterr().err
    assert page.read_text() == before
    assert docs.main([]) == 0
    block = block_markdown(checkout, "stage 04_tma")
    assert page.read_text() == before.replace("tma -->\nold\n", f"tma -->\n\n{block}\n")
    assert docs.main(["--check"]) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (marked("lader"), "unknown block 'lader'"),
        (marked("stage"), "write 'stage STAGE'"),
        (f"<!-- generated: ladder -->\nprose\n{marked('ladder')}", "never closed"),
        ("<!-- end generated -->\n", "stray"),
    ],
)
def test_a_bad_marker_is_an_error_and_changes_nothing(checkout, capsys, text, message):
    (checkout / "README.md").write_text(text)
    assert docs.main([]) == 2
    assert message in capsys.readouterr().err
    assert (checkout / "README.md").read_text() == text


def test_the_docs_of_this_checkout_are_current():
    assert list(docs.stale_pages(CHECKOUT)) == [], f"run {docs.COMMAND}"


def test_the_budgets_come_from_their_record(tmp_path):
    assert "not been measured" in block_markdown(tmp_path, "budgets")
    (tmp_path / "reports").mkdir()
    record = '{"format": 1, "gpu": "H200", "measured": {"test_a_call[16]": "9 us"}}'
    (tmp_path / "reports" / "budgets.json").write_text(record)
    assert "| a call at 16 | 9 us |" in block_markdown(tmp_path, "budgets")
    assert "Measured on H200." in block_markdown(tmp_path, "budgets")


def test_the_summary_of_models_shows_losses_and_failures_and_no_outlier(checkout):
    def row(title, after, **more):
        times = {"before": 100, "after": after}
        return {"title": title, "status": "ok", "mode": "eager", "microseconds": times} | more

    rows = [
        row("Big, 4 layers, decoding", 50),
        row("Big, 4 layers, prefill", 100),
        row("Big, 4 layers, training", 200),
        row("Big, 4 layers, unaligned", 10, in_mean=False),
        row("Small, inference", 1, status="failed", detail="out of memory"),
    ]
    document = json.loads((CHECKOUT / "reports/models.json").read_text()) | {"rows": rows}
    (checkout / "reports/models.json").write_text(json.dumps(document))
    text = block_markdown(checkout, "models-summary")
    assert "| Big | training: 0.500x | decoding: 2.000x |" in text
    assert "mean of 3 of the 5 workloads is 1.000x, with 1 slower than PyTorch" in text
    assert "Small, inference: failed (out of memory)" in text
