"""`trace` and `profile` from the measurement on, which is taken from reports/."""

import json
from dataclasses import fields, replace
from pathlib import Path

import pytest
from slow import PLANTED, diagonal_order, direct_stores, unpadded
from support import edited_stage

from harness.cli import diagnose
from harness.cli.main import main
from harness.lab.ablation.experiments import cases_of
from harness.lab.profiling.counting.call import count_call
from harness.lab.profiling.counting.tiles import tile_of
from harness.report.costs.cost import Kind
from harness.report.costs.ranking import rank_counts, rank_profile
from harness.report.pages.profile import profile_page
from harness.spec import Problem
from harness.spec.device import H100
from harness.stage import KERNELS, STAGES, Stage, find_stage
from harness.storage.profile import Counters, Profile
from harness.storage.timeline import Timeline

REPORTS, OLD = Path(__file__).parents[2] / "reports", Path(__file__).parents[1] / "data/format_1"
TRACED = replace(Timeline.load(REPORTS / "timeline/timeline.json"), counted=None)  # of stage 05


def ablated(experiment, name):
    """A kernel of the ablations, as `profile` would have measured it."""
    rows = json.loads((REPORTS / "ablation.json").read_text())["rows"]
    (row,) = (row for row in rows if (row["experiment"], row["kernel"]) == (experiment, name))
    known = row | row["counters"] | {"stalls": {}}
    ours = Counters(**{field.name: known.get(field.name) for field in fields(Counters)})
    return replace(Profile.load(REPORTS / "ncu/03_wmma.json"), ours=ours, counted=None)


def ablated_and_counted(experiment, name):
    (case,) = cases_of([experiment])
    (trial,) = (trial for trial in case.providers if trial.name == name)
    return replace(ablated(experiment, name), counted=count_call(trial.provider, case.problem))


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def run(measured, *arguments):
        def profile(stages, problem, report):
            report.write_bytes(b"")
            return [measured]

        monkeypatch.setattr(diagnose, "profile_stages", profile)
        monkeypatch.setattr(diagnose, "trace_provider", lambda *_: measured)
        command = "trace" if isinstance(measured, Timeline) else "profile"
        ending = ["--out", tmp_path / "out"] if measured else ["--emulate"]
        assert main([command, "stage", *map(str, [*arguments, *ending])]) == 0
        return capsys.readouterr()

    return run


def lasting(microseconds, **changes):
    launches = [replace(TRACED.launches[0], **changes)]
    return replace(
        TRACED, microseconds=microseconds, traced_microseconds=microseconds, launches=launches
    )


@pytest.mark.parametrize("plant", PLANTED)
def test_a_planted_cost_is_named_with_no_gpu(plant, run, tmp_path):
    slow = plant(tmp_path)
    printed = run(None, *slow.arguments).out
    slow.assert_is_named_first(printed)
    assert "Nothing was timed" in printed


def test_profile_finds_the_line_of_the_conflicts_that_ncu_measured(run, tmp_path):
    slow, measured = unpadded(tmp_path), ablated("padding", "stage 03, unpadded")
    slow.assert_is_named_first(run(measured, *slow.arguments).out)
    stored = Profile.load(tmp_path / "out/03_wmma.json")
    counted = sum(waste.taken - waste.needed for waste in stored.counted.wastes)
    assert counted == pytest.approx(measured.ours.bank_conflicts, rel=0.01)
    gained = measured.ours.microseconds - ablated("padding", "stage 03, padded").ours.microseconds
    assert rank_profile(stored).costs[0].microseconds == pytest.approx(gained, rel=0.2)


def test_trace_names_conflicts_that_no_clock_shows_and_report_does_again(run, tmp_path, capsys):
    slow, took = unpadded(tmp_path), ablated("padding", "stage 03, unpadded").ours.microseconds
    phases = {"whole": TRACED.launches[0].phases["whole"]}
    timeline = lasting(took, shares={"warp": {"WORKING": 1.0}}, phases=phases, loop_waiting=0.0)
    printed = run(timeline, *slow.arguments).out
    slow.assert_is_named_first(printed)
    assert main(["report", str(tmp_path / "out/timeline.json")]) == 0
    assert capsys.readouterr().out == printed
    assert "bank conflicts" in (tmp_path / "out/timeline.md").read_text()


def test_a_long_tail_is_put_down_to_the_stores(run, tmp_path):
    slow, phases = direct_stores(tmp_path), TRACED.launches[0].phases
    timeline = lasting(2 * TRACED.microseconds, phases=phases | {"tail": phases["main_loop"]})
    printed = run(timeline, *slow.arguments).out
    slow.assert_is_named_first(printed)
    assert "after its last multiply (measured)" in printed
    assert "Resident blocks" not in printed


@pytest.mark.parametrize(
    ("microseconds", "waiting"), [(2000, 0.4), (3898, 0.844)], ids=["mild", "as on an H100"]
)
def test_starving_is_put_down_to_the_tile_order(microseconds, waiting, run, tmp_path):
    slow = diagonal_order(tmp_path)
    printed = run(lasting(microseconds, loop_waiting=waiting), *slow.arguments).out
    slow.assert_is_named_first(printed)
    assert "more slots" not in printed


def test_starving_with_no_other_cause_has_the_line_of_the_wait(run):
    printed = run(lasting(250, loop_waiting=0.4), "05", "--set", "SLOTS=2").out
    assert "Finding: waiting for loads, at kernel.cu:" in printed
    assert "`shared.full[at.slot].wait(at.parity);`. The consumers are starved" in printed


def test_a_call_that_serialises_wgmma_comes_first(run, tmp_path):
    assert main(["new", str(tmp_path / "mine"), "--exercise", "10"]) == 0
    printed = run(None, tmp_path / "mine").out
    first = printed[printed.index("Finding: ") :].splitlines()[0]
    assert first.startswith("Finding: serialised wgmma") and "printf(" in first


@pytest.mark.parametrize(
    ("experiment", "name", "kind"),
    [
        ("techniques", "wgmma, plain loads", Kind.BANK_CONFLICTS),
        ("techniques", "+ setmaxnreg", Kind.NARROW_BOX),
        ("multicast", "along rows", Kind.TILE_ORDER),
        ("techniques", "+ tile order", None),
    ],
)
def test_the_first_cost_is_one_that_the_ablations_cure(experiment, name, kind):
    costs = rank_profile(ablated_and_counted(experiment, name)).costs
    assert [cost.kind for cost in costs[:1]] == [kind] * bool(kind)
    assert all((STAGES / cost.lesson).is_dir() and cost.place for cost in costs)


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("01_naive", [Kind.LOADS]),
        ("02_smem_tiling", [Kind.NO_TENSOR_CORES]),
        ("03_wmma", []),
        ("07_persistent", []),
    ],
)
def test_a_lesson_has_the_cost_that_the_next_cures_or_none(name, kinds):
    profile = Profile.load(REPORTS / f"ncu/{name}.json")
    counted = count_call(find_stage(name), Problem.gemm(4096, 4096, 4096))
    assert [cost.kind for cost in rank_profile(replace(profile, counted=counted)).costs] == kinds
    if counted.wave and counted.uses_tma:
        assert counted.wave.call_bytes == pytest.approx(profile.ours.dram_read_bytes, rel=0.1)


def test_a_swapped_tile_is_counted_by_its_rows_of_a():
    stage = Stage(KERNELS / "skinny", {"BLOCK_M": 64, "BLOCK_N": 16, "SWAPPED": 1})
    assert tile_of(stage.build(Problem.gemm(16, 64, 64), H100)) == (16, 64)


def test_a_healthy_trace_has_no_cost(run):
    assert "Finding: nothing stands out." in run(TRACED, "05").out


@pytest.mark.parametrize(
    ("n", "k", "is_a_cost"), [(4096, 4096, True), (16384, 4096, False), (8, 8, False)]
)
def test_idle_sms_are_no_cost_where_dram_or_the_launch_is_the_bound(n, k, is_a_cost):
    costs = rank_counts(count_call(find_stage("05"), Problem.gemm(16, n, k))).costs
    assert (Kind.LAST_WAVE in [cost.kind for cost in costs]) == is_a_cost


def test_what_cannot_be_counted_is_said(run, tmp_path):
    hangs = edited_stage("05", tmp_path / "hangs", "init(1)", "init(2)")
    assert "`check --emulate` explains" in run(None, hangs.folder).out
    assert "the plan has several launches" in run(None, "08").out


def test_a_measurement_outlives_a_failure_to_count(run, monkeypatch, tmp_path):
    monkeypatch.setattr(diagnose, "count_call", lambda *_: 1 / 0)
    assert "nothing was counted" in run(TRACED, "05").err
    assert Timeline.load(tmp_path / "out/timeline.json") == TRACED


def test_files_with_no_counts_still_open(tmp_path, capsys):
    assert "Finding: nothing stands out." in profile_page(Profile.load(OLD / "profile.json"))
    assert main(["report", str(OLD / "timeline.json"), "--out", str(tmp_path)]) == 0
    assert "Finding: " in capsys.readouterr().out


def test_stored_counts_still_open():
    assert rank_profile(Profile.load(OLD / "counted.json")).costs[0].kind is Kind.BANK_CONFLICTS


def test_counting_alone_writes_nothing(tmp_path, capsys):
    assert main(["profile", "stage", "05", "--emulate", "--out", str(tmp_path / "out")]) == 2
    assert "leave out --out" in capsys.readouterr().err
