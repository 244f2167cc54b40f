"""The checker of quantised and tf32 problems, with its kernels compiled for the CPU."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from host_lab import InNumPy, array_at, host_kernels
from quantised_results import CASES

from harness.cli.main import main
from harness.lab.baselines import copy
from harness.lab.check.bound import Inputs
from harness.lab.check.checker import Checker
from harness.lab.check.references import products
from harness.lab.series import Series
from harness.lab.timing import buffers, comparison
from harness.lab.timing.provider import require_room
from harness.spec import A, B, D
from harness.spec.device import H100
from harness.spec.errors import InputError
from harness.storage.regime import Regime


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(products, "_LONGEST_SIDE", 64)
    return host_kernels(monkeypatch)


@pytest.mark.parametrize("name", CASES)
def test_a_right_result_passes_and_a_wrong_one_fails(name, kernels):
    problem, mistake = CASES[name]
    checker = Checker(problem, kernels)
    for inputs in (Inputs(2, integers=True), Inputs(1)):
        checker.load(inputs)
        assert checker.check(InNumPy(problem)).fault is None
    assert "elements are wrong" in checker.check(InNumPy(problem, mistake)).fault


def test_tf32_may_be_computed_in_full(kernels):
    (checker := Checker(CASES["tf32"][0], kernels)).load(Inputs(1))
    a, b = (checker.arrays[operand].download().astype(float) for operand in (A, B))
    checker.arrays[D].upload(a @ b.T)
    assert checker.judge_output().fault is None


def test_every_timed_set_holds_a_packed_weight_of_its_own(kernels, monkeypatch):
    problem, _ = CASES["MXFP4, grouped"]
    monkeypatch.setattr(buffers, "ROTATION_BYTES", 2 * problem.bytes_moved)
    rotating = buffers.RotatingBuffers(problem, kernels)
    sets = [
        {o: array_at(rotating.addresses(launch)[o], problem.operands[o]) for o in (A, B)}
        for launch in range(2)
    ]
    first, second = (problem.quantisation.numbers(B, x, problem.n, problem.k) for x in sets)
    assert 0.2 < first.std() < 1 and np.isclose(first.std(), second.std(), rtol=0.1)
    assert (first != second).mean() > 0.8


def test_quantize_is_timed_beside_a_copy_of_as_many_bytes(kernels, monkeypatch, tmp_path):
    copied, jobs = [], []

    def timer(runners, *_):
        runners["copy"](runners["copy"].buffers.addresses(0), 0)
        times = {name: [1.8 if "copy" in name else 2.0] * 3 for name in runners}
        return SimpleNamespace(run=lambda: times)

    def run(job, progress, keep):
        channel = SimpleNamespace(
            watch=lambda *_: None, send=lambda x: isinstance(x, dict) and job._rows.update(x)
        )
        for case in job.cases:
            monkeypatch.setattr(comparison, "Launcher", lambda *_, of=case.problem: InNumPy(of))
            build = SimpleNamespace(result=partial(case.compiled, case.providers[0], H100))
            copy.AgainstCopy(channel, case, kernels.device, Regime.BURST).run([build])
        keep(job.results)
        jobs.append(job)

    monkeypatch.setattr(buffers, "ROTATION_BYTES", 1)
    monkeypatch.setattr(copy, "copy", lambda target, source, size, stream: copied.append(size))
    monkeypatch.setattr(comparison, "lab_kernels", lambda _: kernels)
    monkeypatch.setattr(comparison, "Timer", timer)
    monkeypatch.setattr(comparison.sensors, "sm_clock_mhz", lambda _: None)
    monkeypatch.setattr(Series, "run", run)
    command = "ladder --op quantize --sizes 256 --dtype bf16 --out"
    assert main([*command.split(), str(tmp_path)]) == 0
    rows = jobs[0].results.rows
    assert [(row.kernel, row.vs_copy) for row in rows] == [("1x128", 0.9), ("128x128", 0.9)]
    assert copied == pytest.approx([1.5 * 256**2] * 2, rel=0.02)
    assert "90.0%" in (tmp_path / "quantize.md").read_text()


def test_the_room_that_it_needs_counts_the_expanded_weights():
    problem = CASES["int4"][0].dense_at((1, 2**16, 2**16))
    require_room(problem, 24 << 30, "it")
    with pytest.raises(InputError, match="GiB of GPU memory"):
        require_room(problem, 16 << 30, "it")
