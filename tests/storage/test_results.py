"""The results file: what is written, what is read back, and what a damaged one is told."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.spec.errors import InputError
from harness.storage.results import Machine, Results, Row

ROW = {
    "kernel": "04_tma",
    "m": 1000,
    "n": 2000,
    "k": 500,
    "dtype": "fp16",
    "epilogue": "none",
    "status": "ok",
    "microseconds": 4.0,
    "vs_cublas": 0.5,
    "vs_tuned": 0.25,
}
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("results") / "ladder.json"


def document(row=ROW, **changes):
    return {"format": 1, "machine": {}, "rows": [row]} | changes


def load(path, contents):
    path.write_text(json.dumps(contents))
    return Results.load(path)


def test_the_least_that_the_format_promises_is_enough(path):
    results = load(path, document())
    assert (results.kind, results.complete, results.machine.gpu) == ("ladder", True, "unknown GPU")
    assert (results.rows[0].shape, results.rows[0].tflops) == ("1000x2000x500", pytest.approx(500))


def test_saving_and_loading_changes_nothing(tmp_path):
    rows = [Row(**ROW, error=0.0, knobs={"BLOCK_N": 128}), Row(**ROW, op="transpose")]
    results = Results(Machine("H100", sms=132, power_limit_watts=700.0), rows, "bench", False)
    results.save(tmp_path / "new" / "bench.json")
    assert Results.load(tmp_path / "new" / "bench.json") == results
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["bench.json"]


def test_a_failed_row_keeps_the_promised_keys_and_has_no_speed(path):
    row = Row("04_tma", 1000, 2000, 500, "fp16", "none", "hung")
    Results(Machine(), [row]).save(path)
    speeds = dict.fromkeys(("microseconds", "vs_cublas", "vs_tuned"))
    assert json.loads(path.read_text())["rows"] == [ROW | speeds | {"status": "hung", "op": "gemm"}]
    assert row.tflops is None


def test_keys_of_a_later_version_survive(path):
    load(path, document(ROW | {"joules": 3, "other": "x"}, machine={"rack": "b"})).save(path)
    saved = json.loads(path.read_text())
    assert (saved["rows"][0]["joules"], saved["machine"]["rack"]) == (3, "b")
    assert saved["rows"][0]["other"] == "x"


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        ([], 'no "format" number'),
        (document(format="1"), 'no "format" number'),
        (document(format=3), "has format 3: upgrade"),
        ({"format": 1, "counts": {}}, 'has no "rows", so it is no results file: name another'),
        (document(complete="no"), "got `str` - at `$.complete`"),
        (document(rows={}), "got `object` - at `$.rows`"),
        (document(machine=None), "got `null` - at `$.machine`"),
        (document(kind="../ladder"), "at `$.kind`"),
        (document(rows=[ROW, 7]), "got `int` - at `$.rows[1]`"),
        (document({key: ROW[key] for key in ROW if key != "k"}), "field `k` - at `$.rows[0]`"),
        (document(ROW | {"m": "big"}), "got `str` - at `$.rows[0].m`"),
        (document(ROW | {"m": 1.5}), "got `float` - at `$.rows[0].m`"),
        (document(ROW | {"m": True}), "got `bool` - at `$.rows[0].m`"),
        (document(ROW | {"microseconds": -1}), ">= 0 - at `$.rows[0].microseconds`"),
        (document(ROW | {"vs_tuned": float("nan")}), "at `$.rows[0].vs_tuned`"),
        (document(ROW | {"microseconds": None}), "`$.rows[0]` is ok but has no time"),
    ],
)
def test_a_bad_document_is_refused_with_the_place(path, contents, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)) as raised:
        load(path, contents)
    assert str(path) in str(raised.value)


@pytest.mark.parametrize(
    "contents",
    [b"", b'{"format": 1, "ro', b"\x89PNG\r\n", b"[" * 100_000],
    ids=["empty", "cut short", "binary", "too deep"],
)
def test_a_file_that_is_not_json_is_called_damaged(path, contents):
    path.write_bytes(contents)
    with pytest.raises(InputError, match="is damaged or is no results file"):
        Results.load(path)


@pytest.mark.parametrize(("name", "cause"), [("absent.json", "No such file"), ("", "directory")])
def test_an_unreadable_path_gives_its_cause(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"cannot read .*{cause}"):
        Results.load(tmp_path / name)


@given(key=st.sampled_from(sorted(ROW)), value=JSON_VALUES)
def test_any_value_in_a_row_is_read_as_it_is_or_refused(path, key, value):
    try:
        (row,) = load(path, document(ROW | {key: value})).rows
    except InputError as error:
        assert "$.rows[0]" in str(error)
    else:
        assert getattr(row, key) == value
