"""What the sanitizers' run launches, and what it records."""

import json

import pytest

from harness.kernels.families import FAMILIES
from harness.lab.diagnosis.sanitizer_log import Report
from harness.spec.device import H100
from tools import sanitize
from tools.pipelines import Production
from tools.random_gemms.kinds import KINDS
from tools.sanitizer_cases import cases


@pytest.fixture(scope="module")
def every_case():
    return cases()


def test_every_kind_and_family_has_a_case(every_case):
    ours = [case for case in every_case if isinstance(case.provider, Production)]
    assert {case.kind for case in ours} >= set(KINDS)
    assert {case.provider.config.kernel for case in ours} == set(FAMILIES)


def test_a_report_or_a_kernel_left_out_fails_the_run(every_case, monkeypatch, tmp_path):
    class Device:
        spec = H100

    quantizing = [case for case in every_case if case.kind == "quantize"]
    monkeypatch.setattr(sanitize, "cases", lambda: quantizing)
    monkeypatch.setattr(sanitize, "describe_machine", dict)
    monkeypatch.setattr(sanitize, "require_tool", str)
    monkeypatch.setattr(sanitize, "current_device", Device)
    monkeypatch.setattr(sanitize, "sanitize", lambda *_: [])
    assert sanitize.main(["--only=quantize"]) == 0
    assert sanitize.main([f"--out={tmp_path / 'record.json'}"]) == 1
    record = json.loads((tmp_path / "record.json").read_text())
    assert record["kernels"] == {"harness/kernels/quantize": 2}
    assert "harness/kernels/shared_input was never launched" in record["reports"]
    assert not any("quantize" in report for report in record["reports"])
    monkeypatch.setattr(sanitize, "sanitize", lambda *_: [Report("racecheck", "a race")])
    assert sanitize.main(["--only=quantize"]) == 1
