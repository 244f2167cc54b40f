"""The cells that make a row a batch, groups or an expert layer."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from harness.spec.aspects.aspect import SINGLE, Grouping
from harness.spec.aspects.batch import Batch
from harness.spec.aspects.depth_groups import DepthGroups
from harness.spec.aspects.experts import Experts
from harness.spec.aspects.ragged import Ragged
from harness.spec.aspects.row_groups import RowGroups
from harness.spec.errors import InputError, Unsupported
from harness.spec.matrix import Matrix
from harness.spec.operands import Operand
from harness.spec.problem import MAX_EXTENT, Problem
from harness.storage.shapes import values

Cells = Mapping[str, str]


class _Kind(NamedTuple):
    aspect: type[Grouping]
    summary: str  # in a `layout` cell, round the count
    spellings: str
    columns: tuple[str, ...] = ()  # that it takes beside the count


_KINDS = {
    "batched": _Kind(Batch, "batch of {}", "batched batch bmm"),
    "along_m": _Kind(RowGroups, "{} groups along M", "alongm groupedm grouped", ("top_k",)),
    "along_k": _Kind(DepthGroups, "{} groups along K", "alongk groupedk wgrad", ("top_k",)),
    "moe": _Kind(
        Experts, "{} experts", "moe experts", ("top_k", "interleaved", "limit", "down_bias")
    ),
}
NAMES = tuple(_KINDS)
SETTINGS = _KINDS["moe"].columns
COLUMNS = ("grouping", "batch", "experts", *SETTINGS)
_NAME_OF = {kind.aspect: name for name, kind in _KINDS.items()}
_SPELLINGS = {word: name for name, kind in _KINDS.items() for word in kind.spellings.split()}
_MOST_EXPERTS, _MOST_AXES, _GPT_OSS_LIMIT = 2**16, 8, 7.0
_UNLISTED = (Operand.SOURCES, Operand.PREACTIVATION, Operand.UP, Operand.UP_BIAS)


def name_in(cells: Cells) -> str | None:
    """None for one product of two matrices."""
    text = cells.get("grouping", "none")
    if (word := values.squeezed(text)) in ("none", "single", "dense"):
        return None
    if word not in _SPELLINGS:
        raise InputError(
            f"grouping is {values.quoted(text)}: use {', '.join(NAMES)} or none; if the column "
            "means something else, add the word 'note' to its name"
        )
    return _SPELLINGS[word]


def grouped(ordinary: Problem, cells: Cells, is_clamped: bool) -> Problem:
    """With its grouping, and every operand dense. `is_clamped` asks for gpt-oss's activation."""
    name = name_in(cells)
    taken = ("batch", "experts", *_KINDS[name].columns) if name else ()
    for column in COLUMNS[1:]:
        is_neutral = cells.get(column, "0").lower() in values.FALSE or (
            column in ("batch", "experts", "top_k") and cells[column] in ("1", "1.0")
        )
        if column not in taken and not is_neutral:
            raise InputError(
                f"{column} is {values.quoted(cells[column])}, but grouping is {name or 'empty'}: "
                "change the grouping, or leave that cell empty"
            )
    if is_clamped and name != "moe":
        raise InputError("the epilogue gpt_oss is an expert layer's: set grouping to moe")
    if name is None:
        return ordinary
    column, text = _count_in(cells, name)
    if name == "batched":
        sizes = re.split(r"\s*[xX*\N{MULTIPLICATION SIGN}]\s*", text, maxsplit=_MOST_AXES - 1)
        batch = Batch(tuple(values.whole(column, size, 1, MAX_EXTENT) for size in sizes))
        return ordinary.with_aspects(batch)
    count = values.whole(column, text, 1, _MOST_EXPERTS)
    if name == "moe" and "top_k" not in cells:
        raise InputError("top_k is missing: give how many experts each token goes through")
    top_k = values.whole("top_k", cells.get("top_k", "1"), 1, count)
    if name == "moe":
        return _expert_layer(ordinary, count, top_k, cells, is_clamped)
    ragged = RowGroups if name == "along_m" else DepthGroups
    return ordinary.with_aspects(ragged(count, top_k=top_k))


def _count_in(cells: Cells, name: str) -> tuple[str, str]:
    """Either column may give it. A sheet that has both may fill the other with 0 or 1."""
    given = {cells[column]: column for column in ("batch", "experts") if column in cells}
    if len(many := given.keys() - {"0", "1", "0.0", "1.0"}) > 1:
        raise InputError("batch and experts differ: leave one empty, and count every token in m")
    if not given:
        raise InputError(f"{'batch' if name == 'batched' else 'experts'} is missing: fill it in")
    text = max(many or given)
    return given[text], text


def _expert_layer(
    ordinary: Problem, count: int, top_k: int, cells: Cells, is_clamped: bool
) -> Problem:
    if ordinary.c or ordinary.alpha != 1 or ordinary.scale_a or ordinary.scale_b:
        raise Unsupported("an expert layer with C, alpha or scales")
    if not is_clamped and cells.get("limit", "0") not in values.FALSE:
        raise InputError("limit belongs to the epilogue gpt_oss: use that, or leave limit empty")
    limit = values.real("limit", cells.get("limit", str(_GPT_OSS_LIMIT))) if is_clamped else None
    alternates = values.flag("interleaved", cells.get("interleaved", "0"))
    layer = ordinary.with_aspects(Experts(count, top_k, alternates=alternates))
    has_down_bias = values.flag("down_bias", cells.get("down_bias", str(bool(layer.bias))))
    down_bias = Matrix.dense(1, layer.k, layer.dtype).stacked(count) if has_down_bias else None
    return layer.with_operands({Operand.DOWN_BIAS: down_bias}).replace(limit=limit)  # type: ignore[dict-item]


def why_not_listed(problem: Problem) -> str | None:
    if not problem.aspects:
        return None
    if problem.grouping != SINGLE and type(problem.grouping) not in _NAME_OF:
        return f"a product {problem.grouping}"
    is_inside_a_layer = problem.interleaved or any(o in problem.operands for o in _UNLISTED)
    return f"a gated or gathered product {problem.aspects[0]}" if is_inside_a_layer else None


def cells_of(problem: Problem) -> dict[str, str]:
    if (grouping := problem.grouping) == SINGLE:
        return {}
    cells: dict[str, object] = {"grouping": _NAME_OF[type(grouping)]}
    if isinstance(grouping, Batch):
        cells["batch"] = "x".join(map(str, grouping.sizes))
    if isinstance(grouping, Ragged):
        cells |= {"experts": grouping.count, "top_k": grouping.top_k > 1 and grouping.top_k}
    if isinstance(grouping, Experts):
        has_down_bias = bool(grouping.down_bias)
        cells |= {
            "experts": grouping.count,
            "top_k": grouping.top_k,
            "interleaved": grouping.alternates and "true",
            "limit": problem.limit not in (None, _GPT_OSS_LIMIT) and repr(problem.limit),
            "down_bias": has_down_bias != bool(problem.bias) and str(has_down_bias).lower(),
        }
    return {column: str(value) for column, value in cells.items() if value}


def summary_of(cells: Cells) -> list[str]:
    """Such as "128 experts" and "top_k 8"."""
    if "grouping" not in cells:
        return []
    count = _KINDS[cells["grouping"]].summary.format(cells.get("batch") or cells["experts"])
    return [count, *(f"{column} {cells[column]}" for column in SETTINGS if column in cells)]


def cells_in(item: str) -> dict[str, str]:
    """The inverse of `summary_of`, for one of its items. Empty for any other text."""
    for name, kind in _KINDS.items():
        if found := re.fullmatch(kind.summary.format("([0-9x]+)"), item):
            return {"grouping": name, "batch": found[1]}
    column, _, value = item.partition(" ")
    return (
        {column: value}
        if column in SETTINGS and re.fullmatch(r"true|false|[\d.e+-]+", value)
        else {}
    )
