"""Users keep files like those in data/format_1. Never edit a sample: a new format gets new ones.

The tuning table's times and algorithms, and the last row of results.json, are made up.
"""

import json
import stat
from pathlib import Path

import pytest

from harness.cli.main import main
from harness.report.pages.models import models_page
from harness.report.render import write_reports
from harness.spec.errors import InputError
from harness.storage.emulated import EmulatedLadder
from harness.storage.files import write_atomically
from harness.storage.profile import Profile
from harness.storage.results import Machine, Results
from harness.storage.shapes import read_shapes
from harness.storage.timeline import Timeline
from harness.storage.tuning_table import Environment, TuningTable

SAMPLES = Path(__file__).parents[1] / "data" / "format_1"
LOADERS = {
    "results.json": Results.load,
    "profile.json": Profile.load,
    "timeline.json": Timeline.load,
    "models.json": models_page,
    "tuning.json": lambda path: TuningTable(path.with_name("mine.json")).merge(path),
}
ENVIRONMENT = Environment("Test GPU", "13.0", "13.1.0", "0123456789abcdef")
each_json = pytest.mark.parametrize("name", LOADERS)


def stored(name):
    return json.loads((SAMPLES / name).read_text())


def written(path, text):
    path.write_text(text)
    return path


@each_json
def test_a_newer_file_asks_for_an_upgrade_and_is_not_called_damaged(name, tmp_path):
    path = written(tmp_path / name, '{"format": 99}')
    with pytest.raises(InputError, match=f"{name} has format 99: upgrade") as raised:
        LOADERS[name](path)
    assert "damaged" not in str(raised.value).removeprefix(str(path))
    assert path.read_text() == '{"format": 99}'


@each_json
@pytest.mark.parametrize(
    "damage",
    [
        lambda document: json.dumps(document)[:200],
        lambda document: json.dumps(document | {"format": True}),
        lambda document: json.dumps(document | {"format": 0}),
        lambda document: '{"format": 1}',
        lambda document: "[" * 100_000,
    ],
    ids=["cut short", "true", "zero", "empty", "too deep"],
)
def test_a_damaged_file_is_named_and_left_alone(name, damage, tmp_path):
    path = written(tmp_path / name, text := damage(stored(name)))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        LOADERS[name](path)
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize("kind", ["profile", "timeline", "models"])
def test_a_sound_file_of_another_kind_is_not_called_damaged(kind):
    with pytest.raises(InputError, match=f'has the kind "{kind}", so it is no results file'):
        Results.load(SAMPLES / f"{kind}.json")
    with pytest.raises(InputError, match='has the kind "ladder"'):
        LOADERS[f"{kind}.json"](SAMPLES / "results.json")


@each_json
def test_an_emulated_ladder_is_not_taken_for_another_file(name, tmp_path):
    EmulatedLadder("ladder", "gemm", []).save(path := tmp_path / "emulated_ladder.json")
    with pytest.raises(InputError, match='has the kind "emulated", so it is no '):
        LOADERS[name](path)


def test_a_profile_may_gain_a_counter(tmp_path):
    document = stored("profile.json")
    document["ours"]["joules"] = 3
    path = written(tmp_path / "profile.json", json.dumps(document))
    assert Profile.load(path) == Profile.load(SAMPLES / "profile.json")


def test_report_knows_a_timeline_whose_keys_were_reordered(tmp_path):
    text = json.dumps(dict(reversed(stored("timeline.json").items())), indent=4)
    assert main(["report", str(written(tmp_path / "timeline.json", text))]) == 0


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda text: text.replace(",1\n", ",3\n"), "line 2: the list has format 3: upgrade"),
        (lambda text: text[: text.index("256,bf16,gated") + 2], "line 5: the file is cut short"),
    ],
)
def test_a_newer_or_cut_shape_list_is_refused(change, complaint, tmp_path):
    with pytest.raises(InputError, match=complaint):
        read_shapes(written(tmp_path / "shapes.csv", change((SAMPLES / "shapes.csv").read_text())))


def test_shape_lists_may_be_joined_and_added_to_by_hand(tmp_path):
    text = 2 * (SAMPLES / "shapes.csv").read_text() + "8,8,8\n"
    shapes = read_shapes(written(tmp_path / "shapes.csv", text)).shapes
    assert [shape.calls for shape in shapes] == [64, 24, 2, 2, 1]


def test_a_report_does_not_replace_a_shape_list_of_the_same_name(tmp_path, capsys):
    written(tmp_path / "repack.csv", "m,n,k\n1,2,3\n")
    for _ in range(2):
        write_reports(Results(Machine(), [], "repack"), tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*.?.csv")] == ["m,n,k\n1,2,3\n"]
    assert "repack.1.csv" in capsys.readouterr().err


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    path = written(tmp_path / "shared.json", "old")
    path.chmod(0o660)
    write_atomically(path, b"new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o660)
