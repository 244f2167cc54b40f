"""Cells that we do not read, yet that may change the problem. They are refused, not guessed at."""

import re
from functools import lru_cache

from harness.spec.errors import InputError
from harness.storage.shapes import values
from harness.storage.shapes.summary import cells_in

# Titles are matched as lower-case words between single spaces, and cells in lower case.
_NOTE_OR_MEASURE = r"\b(notes?|comments?|time|[mnu]s|[tg]flops?|latency|error|speedup|[kmg]i?b)\b"
_MANY = r"(?![01](\.0)?$)\d.*"
_SET = rf"(?!({'|'.join(values.FALSE)}|none|default)$).+"
_TYPE = (
    r"(\w+\.)?((b?f(p|loat)?|u?int|tf|[a-z]{2}fp)(4|8|16|32|64)|e\dm\d|half|double|w\d+a\d+)"
    r"([_:]\w+)?"
)
_LAYOUT_OR_OP = r"[nt]{2}|(row|col(umn)?).?major|bmm|baddbmm|(batched|grouped).?(ge)?mm"
_BLAS = "use a_order, b_order, a_pitch and b_pitch (BLAS's column-major terms swap m and n)"
_COUNTS = "name it calls, or add a grouping column and name it batch, experts or top_k"
_FORMATS = "use dtype, scale_a and scale_b, or a column named quantisation and those beside it"
_SUMS = "our sums are in fp32"
_RULES = (  # the words of a title, the cells that are in doubt under it, and the remedy
    (r"^[beglh]$|bsz?|batch(es|size)?|groups|experts?|top ?k", _MANY, _COUNTS),
    (r"(trans|op) ?[ab]|^[ab] ?t$|ld ?[abcd]", ".+", _BLAS),
    (r"layouts?|major|trans(pose\w*)?|strides? ?[abcd]|[abcd] ?stride", _SET, _BLAS),
    (r"order|storage|^[abcd]$", r"(row|col).*|[ntcf]|[mnk]{2}", _BLAS),
    (r"acc(um\w*)?|compute", rf"(?!(torch.)?f(p|loat)?32$){_TYPE}", _SUMS),
    (r"^(?!acc|compute).*(dtype|data ?type|precision)", _SET, "use dtype, b_dtype or out_dtype"),
    (r"quant\w*|bits|scales?|group ?size|spars\w+|zero ?points?|g ?idx|desc ?act", _SET, _FORMATS),
    (r"bias|act|activation|epilogue|[rg]elu|silu|gated", _SET, "use epilogue"),
    (r"alpha|beta|accumulate", _SET, "use alpha and beta"),
    (  # whatever the title, if it is not that of a name
        r"^(?!acc|compute|.*(name|label|kernel))",
        f"{_TYPE}|block.?scaled|{_LAYOUT_OR_OP}",
        "use dtype, b_dtype, out_dtype, a_order, b_order, grouping or quantisation",
    ),
)
_OTHER_UNIT = r"\((x ?)?(1,?0\d\d|thousands)\)|(pitch|strides) ?\(byte|offset ?\(elem"


def check(title: str, column: str | None, cell: str, dtype: str) -> None:
    """A cell that only repeats the row's `dtype` is harmless, unless it is that of the sums."""
    if column == "layout":  # which we read only in the words that `bench` writes
        column = column if cells_in(cell) else None
    for in_doubt, remedy in _rules_for(title, column):
        if re.fullmatch(in_doubt, cell.lower()) and (cell != dtype or remedy == _SUMS):
            raise InputError(
                f"{values.quoted(title)} is {values.quoted(cell)}, which may change the problem: "
                f"{remedy}; if it does not, add the word 'note' to the column's name"
            )


@lru_cache(maxsize=1024)
def _rules_for(title: str, column: str | None) -> list[tuple[str, str]]:
    words = " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower()))
    words = words or "untitled"
    if column and re.search(_OTHER_UNIT, title.lower()):
        return [(".+", "write whole numbers, with pitches in elements and offsets in bytes")]
    if column:  # which we read; but `groups` may count products as well as name them
        return [(_MANY, "name it experts or group")] if words == "groups" else []
    if re.search(_NOTE_OR_MEASURE, words):
        return []
    return [(cells, remedy) for rule, cells, remedy in _RULES if re.search(rf"\b({rule})\b", words)]
