"""`check` on a GPU that it shares. Kernels that hang or fault are in test_lost_workers.py."""

import re

import pytest
from support import assert_prints, edited_stage, harness

from harness.lab.authoring import all_exercises
from harness.lab.isolation.tools import find_tool

STORE = "d[row * d_pitch + col] = ptx::from_float<Output>(acc);"
SANITIZE = ("--shape", "137x267x203", "--sanitize")
ON_GPU, EMULATED = "Smallest failing shape on the GPU: ", "Smallest failing shape in the emulator: "
needs_sanitizer = pytest.mark.skipif(
    not find_tool("compute-sanitizer"), reason="needs compute-sanitizer"
)


@pytest.fixture
def check(tmp_path):
    def run(stage, *arguments, edit=None):
        stage = edited_stage(stage, tmp_path / "mine", *edit).folder if edit else stage
        return harness("check", "stage", stage, *arguments, "--out", tmp_path / "out")

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        "07",
        "08 --shape 520x1032x2064",
        "09 --shape 520x1032x1040",
        "10 --shape 520x1032x1040",
        "transpose --shape 1000x777",
    ],
)
@pytest.mark.long
def test_a_right_stage_passes_on_both(arguments, check):
    done = check(*arguments.split())
    assert_prints(done, 0, "passes.", "match on the GPU", "match in the emulator")


@pytest.mark.parametrize(
    "exercise",
    [e for e in all_exercises() if e.command == "check" and "deadlock" not in e.diagnosis[0]],
    ids=lambda exercise: exercise.name,
)
def test_a_wrong_exercise_is_explained(exercise, check, tmp_path):
    assert harness("new", tmp_path / "broken", "--exercise", exercise.name).returncode == 0
    done = check(tmp_path / "broken")
    assert_prints(done, 1, EMULATED, *exercise.diagnosis)
    if not re.search("race|missing fence", exercise.diagnosis[0]):  # which the GPU need not show
        assert_prints(done, 1, ON_GPU)
    assert (tmp_path / "out/check.txt").read_text() == done.stdout


def test_a_failure_is_shrunk(check):
    done = check("01", edit=("i < k; ++i", "i < k && i < 256; ++i"))
    assert_prints(done, 1, f"{ON_GPU}1x1x257 ", f"{EMULATED}1x1x257 ")


def test_a_fault_that_need_not_show_is_caught(check):
    done = check("07", "--size", 256, edit=("  ptx::griddepcontrol_wait();\n", ""))
    assert_prints(done, 1, EMULATED, "before the dependency wait")


def test_the_gpus_verdict_stands_where_the_emulator_cannot_run(check):
    done = check("01", "--size", 64, edit=(STORE, f'asm volatile("pmevent 1;"); {STORE}'))
    assert_prints(done, 0, "match on the GPU", "the GPU's verdict stands", "pmevent")


@needs_sanitizer
def test_the_sanitizer_passes_a_right_stage(check):
    assert_prints(check("01", *SANITIZE), 0, "synccheck are clean")


@needs_sanitizer
@pytest.mark.long
def test_the_sanitizer_names_the_users_lines(check):
    done = check("02", *SANITIZE, edit=("__syncthreads();  // nobody still reads them", ""))
    assert_prints(done, 1, "racecheck: ", "Race reported", "mine/kernel.cu:")
