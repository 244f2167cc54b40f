"""The public names are those that docs/compatibility.md lists today."""

import re
from importlib import import_module
from pathlib import Path

import pytest
from observations import parameters

import harness

DOCS = Path(__file__).parents[2] / "docs"
ROWS = [
    (module, re.findall(r"`(\w+)`", names), page)
    for module, names, page in re.findall(
        r"^\| `(harness[\w.]*)` \| (.*) \| \[.*\]\(([^#)]+)",
        (DOCS / "compatibility.md").read_text(encoding="utf-8"),
        re.MULTILINE,
    )
]


def imported(module):
    if module == "harness.torch":
        pytest.importorskip("torch", reason="needs the torch extra")
    return import_module(module)


@pytest.mark.parametrize(
    "module", ["harness", "harness.torch", "harness.spec", "harness.spec.shapes"]
)
def test_a_package_exports_what_is_listed_and_no_more(module):
    listed = [name for owner, names, _ in ROWS if owner == module for name in names]
    assert sorted(imported(module).__all__) == sorted(listed)


@pytest.mark.parametrize(("module", "names", "page"), ROWS, ids=[row[0] for row in ROWS])
def test_a_listed_name_exists_and_is_in_its_reference(module, names, page):
    text = (DOCS / page).read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"\b{name}[`(.]", text)] == []
    assert [name for name in names if not hasattr(imported(module), name)] == []


@pytest.mark.parametrize(
    "op", ["matmul", "gated_matmul", "grouped_matmul", "moe", "bias_add", "transpose"]
)
def test_a_route_takes_the_arguments_of_its_function(op):
    assert parameters(import_module(f"harness.ops.{op}").route) == parameters(getattr(harness, op))
