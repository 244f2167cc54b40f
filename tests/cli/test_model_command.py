"""`model`, at toy sizes on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cli.main import main
from harness.report.formats.markup import page_markdown
from tools.docs.tables import architectures_page

pytest.importorskip("torch")
pytest.importorskip("transformers")

ARCHITECTURES = Path(__file__).parents[2] / "benchmarks" / "architectures"
MISTRAL, BERT = (str(ARCHITECTURES / f"{name}.json") for name in ("Mistral-7B", "BERT-large"))


def test_several_models_are_stored_and_each_failure_loses_only_its_own_rows(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)  # so two workers prepare them
    custom, ran = tmp_path / "custom", tmp_path / "ran"
    custom.mkdir()
    (custom / "own.py").write_text(f"open({str(ran)!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (custom / "config.json").write_text(json.dumps(config))
    out = tmp_path / "reports" / "architectures"
    names = [str(tmp_path / "absent"), MISTRAL, str(custom), BERT]
    assert main(["model", *names, "--tiny", "--tokens", "600", "--out", str(out)]) == 2
    stored = json.loads((out / "model.json").read_text())
    absent, generate, prefill, own, bert = stored["rows"]
    assert stored["complete"] and not ran.exists()
    assert "does not exist" in absent["detail"] and "never run" in own["detail"]
    assert "512 positions: lower --tokens" in bert["detail"]
    assert generate["status"] == prefill["status"] == "ok"
    assert prefill["title"] == "Mistral-7B, 2 layers, prefill of 600 tokens"
    printed = capfd.readouterr()
    assert "model.layers.*.mlp.down_proj" in printed.out and "on the cpu device" in printed.out
    assert "Traceback" not in printed.err
    assert prefill["title"] in page_markdown(architectures_page(tmp_path))
    assert main(["report", str(out / "model.json"), "--out", str(tmp_path)]) == 0
    assert (tmp_path / "model.md").read_text() == (out / "model.md").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "cannot read"), ("{", "is not JSON"), ("[]", "model_type"), ("{}", "model_type")],
)
def test_a_folder_with_no_sound_config_is_refused(tmp_path, capsys, text, cause):
    if text:
        (tmp_path / "config.json").write_text(text)
    assert main(["model", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_missing_package_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert main(["model", MISTRAL]) == 3
    assert "pip install 'transformers" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "remedy"), [("a/b", "HF_HUB_OFFLINE"), (MISTRAL, "add --tiny")])
def test_a_machine_with_no_network_or_no_gpu_says_so(tmp_path, name, remedy):
    bare = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    line = [sys.executable, "-m", "harness", "model", name, "--out", tmp_path / "out"]
    done = subprocess.run(line, env=os.environ | bare, capture_output=True, text=True)
    assert done.returncode == 3
    assert remedy in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()
