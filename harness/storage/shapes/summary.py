"""A problem's optional cells in a few words, as the `layout` column holds them, and back."""

import re

from harness.spec import Problem
from harness.spec.dtypes import DTYPES
from harness.storage.shapes import groupings, quantisations
from harness.storage.shapes.cells import OPTIONAL_COLUMNS, cells_of
from harness.storage.shapes.layouts import INTEGERS, NAMES, PARTS
from harness.storage.shapes.shape_list import why_not_listed

_LABELS = {"a": "A", "b": "B", "out": "D", "c": "C"}
_SCALES = {"none": "no", "tensor": "per-tensor", "row": "per-row"}
_OPERANDS = {_LABELS.get(name, name): name for name in NAMES.values()}
_KINDS = {word: kind for kind, word in _SCALES.items()}
_BOTH_SCALES = ("scale_a", "scale_b")


def layout_note(problem: Problem) -> str | None:
    """Such as "B [K,N], pitch 50304, fast_accum". A pitch belongs to the operand last named."""
    if problem.op != "gemm":
        return None
    if why_not_listed(problem):
        return " ".join(map(str, problem.aspects))
    cells = cells_of(problem)
    notes = groupings.summary_of(cells) + quantisations.summary_of(cells)
    for label, name in _OPERANDS.items():
        words = [cells[f"{name}_dtype"]] if f"{name}_dtype" in cells else []
        if order := cells.get(f"{name}_order"):
            words.append(f"[{','.join(order.upper())}]")
        words += [f"{part} {text}" for part in PARTS[2:] if (text := cells.get(f"{name}_{part}"))]
        if words:
            notes.append(f"{label} {', '.join(words)}")
    notes += [f"{name} {cells[name]}" for name in ("alpha", "beta") if name in cells]
    scales = {name: _SCALES[cells[name]] for name in _BOTH_SCALES if cells.get(name) in _SCALES}
    if len(scales) == 2 and scales["scale_a"] == scales["scale_b"]:
        scales = {"scales": scales["scale_a"]}
    notes += [f"{kind} {name}" for name, kind in scales.items()]
    return ", ".join(notes + ["fast_accum"] * problem.fast_accum) or None


def cells_in(note: str) -> dict[str, str]:
    """The inverse of `layout_note`. Empty if any part of the text is not in its words."""
    cells, name = dict[str, str](), None
    for item in note.split(", ") if note else ():
        if of_aspect := groupings.cells_in(item) or quantisations.cells_in(item):
            cells |= of_aspect
            continue
        label, _, rest = item.partition(" ")
        name, words = (_OPERANDS[label], rest) if label in _OPERANDS else (name, item)
        match words.split(" ", 1):
            case ["fast_accum"]:
                cells["fast_accum"] = "true"
            case [word] if word in DTYPES or word in INTEGERS:
                cells[f"{name}_dtype"] = word
            case [word] if re.fullmatch(r"\[\w,\w\]", word):
                cells[f"{name}_order"] = word
            case [word, scale] if word in _KINDS and scale in ("scales", *_BOTH_SCALES):
                named = _BOTH_SCALES if scale == "scales" else [scale]
                cells |= dict.fromkeys(named, _KINDS[word])
            case [part, value]:
                cells[part if part in ("alpha", "beta") else f"{name}_{part}"] = value
            case _:
                return {}
    return cells if set(cells) <= set(OPTIONAL_COLUMNS) else {}
