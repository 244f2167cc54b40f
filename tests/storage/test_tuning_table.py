"""The tuning table keeps what it is given, whoever else writes and whatever is on disk."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import msgspec
import pytest

from harness.kernels.repacking import after_repacking
from harness.ops.select.choice import choose
from harness.ops.select.ranking import is_candidate
from harness.spec.device import H100
from harness.spec.errors import InputError
from harness.spec.shapes import read_shapes
from harness.storage.tuning_table import Environment, Tuned, TuningTable, default_path

pytestmark = pytest.mark.filterwarnings("error")

HERE = Environment("H100", "13.0", "13.1")
THERE = replace(HERE, gpu="H200")
FAST = Tuned("custom", {"BLOCK_N": 128, "kernel": "skinny"}, 10.0, "00ff", 1024, 12.0)
SLOW = Tuned("cublas", None, None, "01", 0, 11.0)

WRITER = """
import sys
from harness.storage.tuning_table import Environment, Tuned, TuningTable
table, here = TuningTable(sys.argv[1]), Environment("H100", "13.0", "13.1")
for index in range(10):
    table.store(here, f"{sys.argv[2]} {index}", Tuned("cublas"))
    assert table.lookup(here, f"{sys.argv[2]} 0")
"""

STRANGER = """
import os, pwd, sys, filelock
from harness.compiler import cache
from harness.ops.select.tuned import tuned_for
from harness.storage.tuning_table import TuningTable
from harness.spec.device import H100
from harness.spec.problem import Problem
os.setgid(54321), os.setuid(54321)
"""


@pytest.fixture
def table(tmp_path):
    return TuningTable(tmp_path / "tuning.json")


def test_the_default_path(monkeypatch):
    monkeypatch.setenv("GEMM_STAIRCASE_TUNING", "mine.json")
    monkeypatch.setenv("XDG_DATA_HOME", "/data")
    assert default_path() == Path("mine.json")
    monkeypatch.delenv("GEMM_STAIRCASE_TUNING")
    assert default_path() == Path("/data/gemm-staircase/tuning.json")


def test_reading_creates_nothing(tmp_path):
    table = TuningTable(tmp_path / "new" / "tuning.json")
    assert table.lookup(HERE, "key") is None
    assert not table.has("key")
    assert not list(tmp_path.iterdir())


def test_an_entry_belongs_to_its_gpu(table):
    table.store(THERE, "key", FAST)
    assert table.lookup(HERE, "key") is None
    assert table.has("key")
    table.store(HERE, "key", SLOW)
    assert (table.lookup(HERE, "key"), table.lookup(THERE, "key")) == (SLOW, FAST)


def test_a_winner_outlives_an_upgrade_and_an_algorithm_only_its_own_cublas(table):
    table.store(HERE, "key", FAST)
    assert table.lookup(replace(HERE, nvrtc="13.2"), "key") == FAST
    upgraded = replace(HERE, cublas="13.2")
    assert table.lookup(upgraded, "key") == replace(FAST, algorithm=None)
    table.store(upgraded, "key", SLOW)
    assert (table.lookup(upgraded, "key"), table.lookup(HERE, "key")) == (SLOW, FAST)


def test_a_format_1_table_keeps_its_winners_through_a_lookup_and_a_write(table):
    samples = Path(__file__).parents[1] / "data" / "format_1"
    table.path.write_bytes(original := (samples / "tuning.json").read_bytes())
    (section,) = json.loads(original)["environments"]
    here = Environment(section["gpu"], "13.9", section["cublas"])
    problems = [shape.problem for shape in read_shapes(samples / "shapes.csv").shapes]

    def assert_every_winner_runs():
        for problem, entry in zip(problems, section["entries"].values(), strict=True):
            tuned = table.lookup(here, problem.key)
            found = asdict(tuned) | {"sustained": tuned.regime == "sustained", "config": None}
            assert found.items() >= (entry | {"config": None}).items()
            assert choose(problem, H100, "auto", tuned).backend == entry["winner"]
            config = choose(problem, H100, "custom", tuned).config
            assert is_candidate(config, after_repacking(problem), H100)
            assert {"zigzag": 0, **entry["config"]}.items() >= asdict(config).items()
            assert config.kernel == entry["config"]["kernel"]

    assert_every_winner_runs()
    assert table.path.read_bytes() == original
    table.store(here, "key", FAST)
    assert json.loads(table.path.read_text())["format"] == 2
    assert_every_winner_runs()
    table.store(here, problems[0].key, SLOW)
    assert table.lookup(here, problems[0].key) == SLOW


def test_the_file_is_read_again_only_when_it_changes(table):
    table.store(HERE, "key", FAST)
    assert table.lookup(HERE, "key") is table.lookup(HERE, "key")
    TuningTable(table.path).store(HERE, "key", SLOW)
    assert table.lookup(HERE, "key") == SLOW


def test_unknown_keys_survive(table):
    table.store(THERE, "key", FAST)
    document = json.loads(table.path.read_text())
    (section,) = document["environments"]
    document["note"] = section["note"] = section["entries"]["key"]["note"] = [1]
    table.path.write_text(json.dumps(document))
    table.store(HERE, "key", SLOW)
    after = json.loads(table.path.read_text())
    assert (after["note"], after["environments"][0]) == ([1], section)


def test_merging_keeps_the_faster(table, tmp_path):
    other = TuningTable(tmp_path / "other.json")
    for key, ours, theirs in [("improved", SLOW, FAST), ("kept", FAST, SLOW)]:
        table.store(HERE, key, ours)
        other.store(HERE, key, theirs)
    other.store(THERE, "added", FAST)
    assert [table.merge(other.path), table.merge(other.path), table.merge(table.path)] == [2, 0, 0]
    assert table.lookup(HERE, "improved") == table.lookup(HERE, "kept") == FAST
    assert table.lookup(THERE, "added") == FAST


@pytest.mark.parametrize("text", [None, "{", '{"format": 3}'])
def test_merging_a_bad_file_changes_nothing(table, tmp_path, text):
    other = tmp_path / "other.json"
    if text:
        other.write_text(text)
    with pytest.raises(InputError, match=r"other\.json"):
        table.merge(other)
    assert [path.read_text() for path in tmp_path.iterdir()] == ([text] if text else [])


@pytest.mark.parametrize(
    "damage", [("}", ""), ('"custom"', '"ours"'), ("10.0", "NaN"), ("00ff", "z"), ("128", "[]")]
)
def test_a_damaged_table_is_set_aside_by_each_writer_and_by_no_reader(table, damage):
    table.store(HERE, "key", FAST)
    text = table.path.read_text().replace(*damage)
    table.path.write_text(text)
    with pytest.warns(UserWarning, match="damaged"):
        assert table.lookup(HERE, "key") is None
    assert table.path.read_text() == text
    for number in (1, 2):
        table.path.write_text(text)
        with pytest.warns(UserWarning, match=f"damaged-{number}"):
            table.store(HERE, "key", SLOW)
    assert [path.read_text() for path in table.path.parent.glob("*damaged*")] == [text, text]
    assert table.lookup(HERE, "key") == SLOW


@pytest.mark.parametrize("name", ["results.json", "models.json", "profile.json", "shapes.csv"])
def test_another_file_named_by_mistake_is_left_alone(table, name):
    contents = (Path(__file__).parents[1] / "data" / "format_1" / name).read_bytes()
    table.path.write_bytes(contents)
    with pytest.warns(UserWarning, match="is no tuning table"):
        assert table.lookup(HERE, "key") is None
    with pytest.raises(InputError, match="is no tuning table"):
        table.store(HERE, "key", FAST)
    assert table.path.read_bytes() == contents


def as_another_user(code, *arguments, **environment):
    """Only root can be one. The modules are loaded first, since they may be in root's home."""
    if os.geteuid():
        pytest.skip("needs root, to act as another user")
    own = {k: v for k, v in os.environ.items() if not k.startswith(("GEMM_", "XDG_", "HOME"))}
    command = [sys.executable, "-W", "error", "-c", STRANGER + code, *arguments]
    subprocess.run(command, env=own | environment, check=True)


def test_a_second_user_merges_into_a_shared_table():
    with tempfile.TemporaryDirectory() as folder:
        shared, other = (TuningTable(Path(folder, name)) for name in ("shared.json", "other.json"))
        shared.store(HERE, "first", FAST)
        other.store(HERE, "second", SLOW)
        Path(folder).chmod(0o777)
        shared.path.chmod(0o666)
        as_another_user("TuningTable(sys.argv[1]).merge(sys.argv[2])", shared.path, other.path)
        assert [shared.lookup(HERE, key) for key in ("first", "second")] == [FAST, SLOW]


@pytest.mark.parametrize("home", ["unreadable", "unset"])
def test_with_no_home_a_call_is_untuned_and_uncached(home, tmp_path):
    code = """
cache.store("key", b"cubin", "log")
assert cache.fetch("key") is None
assert tuned_for(Problem.gemm(8, 8, 8), H100) is None
"""
    tmp_path.chmod(0o700)
    as_another_user(code, **({"HOME": str(tmp_path)} if home == "unreadable" else {}))


def test_a_newer_table_is_never_touched(table):
    table.path.write_text('{"format": 3}')
    with pytest.warns(UserWarning, match="upgrade"):
        assert table.lookup(HERE, "key") is None
    assert table.lookup(HERE, "key") is None
    with pytest.raises(InputError, match="upgrade"):
        table.store(HERE, "key", FAST)
    assert table.path.read_text() == '{"format": 3}'


def test_an_entry_that_could_not_be_read_back_is_refused(table):
    with pytest.raises(msgspec.ValidationError, match="custom_microseconds"):
        table.store(HERE, "key", replace(FAST, custom_microseconds=float("inf")))
    assert not table.path.exists()


def test_eight_processes_lose_nothing(table):
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, table.path, str(writer)])
        for writer in range(8)
    ]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert all(table.lookup(HERE, f"{writer} {i}") for writer in range(8) for i in range(10))
