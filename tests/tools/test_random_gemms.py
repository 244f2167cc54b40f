"""The run of random problems, with the emulator for its GPU."""

import json
from functools import partial

import numpy as np
import pytest
from emulated_gpu import Dying, Emulated, OneWrongElement

from harness.emulator.verdict.reference import references
from harness.kernels.families import FAMILIES
from harness.spec import A, D
from tools.random_gemms import __main__ as command
from tools.random_gemms import workers
from tools.random_gemms.arena import Arena, inputs_for
from tools.random_gemms.kinds import KINDS
from tools.random_gemms.trial import trial
from tools.random_gemms.variants import LAP, Variant, shares

VARIANTS = 8 * len(LAP)


def right_run(kind, seed=0):
    problem = Variant(0, LAP.index(kind)).problem(0)
    inputs = inputs_for(problem, seed)
    arena, right = Arena(problem, inputs, 256), references(problem, inputs)
    after = arena.before.copy()
    for operand, own in right.items():
        got = arena.elements(after, operand)
        got[own.stored] = own.want[own.stored].astype(np.float32).astype(got.dtype)
    assert arena.fault(after, right) is None
    return arena, after, right


def test_the_default_run_has_every_kind_and_family():
    counts = shares(0, VARIANTS, 100_000)
    variants = [Variant(0, number) for number in range(VARIANTS)]
    assert sum(counts) == 100_000 and min(counts) > 0
    assert {variant.kind for variant in variants} == set(KINDS)
    assert {variant.config.kernel for variant in variants} == set(FAMILIES)


def test_a_problem_depends_only_on_its_three_numbers():
    assert Variant(3, 7).problem(5) == Variant(3, 7).problem(5) != Variant(4, 7).problem(5)
    assert len({Variant(3, 7).problem(index).shape for index in range(50)}) > 40


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_or_unwritten_element_of_any_output_fails(kind):
    arena, after, right = right_run(kind)
    for operand, own in right.items():
        place = np.unravel_index(np.argmax(abs(own.want) * own.stored), own.want.shape)
        for value in (-own.want[place], np.nan):
            spoilt = after.copy()
            arena.elements(spoilt, operand)[place] = value
            assert f"are wrong; {operand.name}[" in arena.fault(spoilt, right)


def test_a_write_to_a_guard_or_an_input_fails_and_one_to_the_workspace_does_not():
    arena, after, right = right_run("residual")
    places = arena.addresses(0)
    after[places[-1] : places[-1] + 256] = 0
    assert arena.fault(after, right) is None
    for place, where in [(places[D] - 1, "D"), (places[A], "A"), (places[-1] + 256, "workspace")]:
        spoilt = after.copy()
        spoilt[place] ^= 1
        assert f"bytes from {where}'s start" in arena.fault(spoilt, right)


def test_batch_invariance_is_held_to_the_bit():
    class OtherBitsTheSecondTime(Emulated):
        runs = 0

        def spoil(self, d):
            d.view(f"u{d.itemsize}")[0, 0] ^= self.runs
            self.runs += 1

    variant = Variant(0, LAP.index("batch-invariant"))
    index = min(range(20), key=lambda index: variant.problem(index).d.size)
    assert trial(variant, index, Emulated()).fault is None
    assert "other bits alone" in trial(variant, index, OtherBitsTheSecondTime()).fault


@pytest.fixture
def run_on(monkeypatch, tmp_path):
    monkeypatch.setattr(command, "describe_machine", lambda: {"gpu": "emulated"})
    for name, value in workers._ENVIRONMENT.items():
        monkeypatch.setenv(name, value)

    def run(gpu, *arguments):
        monkeypatch.setattr(command, "run", partial(workers.run, gpu=gpu))
        path = tmp_path / "record.json"
        path.unlink(missing_ok=True)
        status = command.main(["--variants=1", "--count=2", f"--out={path}", *arguments])
        return status, json.loads(path.read_text()) if path.exists() else None

    return run


def test_a_right_run_is_recorded(run_on):
    status, record = run_on(Emulated)
    assert (status, record["complete"], record["failures"]) == (0, True, [])
    assert record["kinds"] == {LAP[0]: 2} and record["distinct_kernels"] >= 1


def test_a_wrong_result_is_recorded_and_can_be_repeated(run_on, capsys):
    status, record = run_on(OneWrongElement)
    assert (status, record["checked"], record["failed"]) == (1, 2, 2)
    failure, _ = record["failures"][1], capsys.readouterr()
    assert run_on(OneWrongElement, *failure["repeat"].split()[3:]) == (1, None)
    assert failure["detail"] in capsys.readouterr().out


def test_a_crash_is_recorded_and_the_next_variant_still_runs(run_on):
    status, record = run_on(Dying, "--variants=2", "--processes=1")
    assert (status, record["checked"], record["complete"]) == (1, 0, False)
    assert [failure["status"] for failure in record["failures"]] == ["faulted", "faulted"]


def test_a_run_that_is_out_of_time_says_so(run_on):
    status, record = run_on(Emulated, "--count=1000", "--seconds=1")
    assert (status, record["complete"], record["failed"]) == (1, False, 0)
    assert record["checked"] < record["asked"] == 1000
