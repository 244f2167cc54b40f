"""examples/expert_layer.py, at a toy size on the CPU."""

import json
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setattr("sys.argv", ["expert_layer.py", "--tiny", "--out", str(tmp_path)])
    import expert_layer

    return expert_layer


def test_it_times_both_passes_of_both_sides_and_keeps_an_earlier_file(example, tmp_path):
    (tmp_path / "expert_layer.json").write_text("an earlier run")
    assert example.main() == 0
    document = json.loads((tmp_path / "expert_layer.json").read_text())
    assert (document["format"], document["machine"]["gpu"]) == (1, "the CPU, at toy sizes")
    (row,) = document["rows"]
    assert all(row["microseconds"][side]["backward"] > 0 for side in ("ours", "pytorch"))
    assert list(row["tflops"]["ours"]) == ["forward", "backward"]
    assert (tmp_path / "expert_layer.1.json").read_text() == "an earlier run"


def test_one_wrong_token_gets_no_speed(example, monkeypatch, tmp_path):
    def wrong(x, gate_up, down, ids, weights):
        ids = ids.clone()
        ids[7] = len(down)
        return example.moe(x, gate_up, down, ids, weights)

    monkeypatch.setitem(example.SIDES, "ours", wrong)
    assert example.main() == 1
    (row,) = json.loads((tmp_path / "expert_layer.json").read_text())["rows"]
    assert (row["status"], "tflops" in row) == ("wrong", False)
