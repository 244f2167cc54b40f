"""Tables, as people type them and spreadsheets save them."""

import re
from collections.abc import Iterator
from itertools import filterfalse

from harness.spec.errors import InputError
from harness.storage.shapes import doubts, groupings, values
from harness.storage.shapes.cells import call_from
from harness.storage.shapes.header import FORMAT, FORMAT_COLUMN, Header, header_in, split
from harness.storage.shapes.lines import MAX_LINE, Note
from harness.storage.shapes.shape_list import Call, Tally
from harness.storage.shapes.summary import cells_in

REMEDY = "write a header such as m,n,k,dtype and a row for each shape, or lines such as 512x768x64"

_TITLE_LINES = 100
_MAX_CALLS = 10**15
_MAX_GROUP = 200
_BY = "[xX*\N{MULTIPLICATION SIGN}]"
_TIMES = rf"\s*{_BY}\s*"
_SIZE = r"[0-9]+(?:,[0-9]{3}(?![0-9]))*"
_SHAPE = re.compile(rf"({_SIZE}){_TIMES}({_SIZE}){_TIMES}({_SIZE})(?=$|[\s,;|\"])")
_LIKE_A_SHAPE = re.compile(rf"^\W*[0-9][0-9.]*($|[\s,;|\"]+-?[0-9]|{_TIMES}\S)|[0-9]x[0-9]+x[0-9]")
_SIZES = re.compile(r"(\D*+\d++){3}")
_TOTAL = re.compile(r"(grand |sub)?(total|sum)s?:?", re.IGNORECASE)
_WHOLE_COLUMN = re.compile(r"[mnk]|calls|batch|experts|\w+_(pitch|offset)")
_HASH = re.compile(r'((?:"[^"]*"|[^"])*?) (#(?: .*)?)')
_COMMENT_NOTE = "taken for a comment: {}; put quotation marks round a name that holds a #"
_BATCHED = "batched"
_BATCHED_NOTE = "a batch is skipped, unless a column named grouping says batched"
_NO_VALUE = ("", "-", "n/a", "na", "nan", "null")


def is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith(("#", "//")) and not re.match(r'\s*"[^"]*"\W+\w', line)


def is_blank(line: str) -> bool:
    """Markdown's rules and fences too, and the rows of bare separators that spreadsheets save."""
    return line.startswith("```") or not re.search(r"[^\s,;|\"=:+\-\x1a]", line)


def read(start: list[str], lines: Iterator[str], note: Note) -> Tally:
    tally = Tally()
    header_number, header = _find_header(start)
    for number, line in enumerate(lines, start=1):
        if header and number == header_number:
            return _read_rows(lines, header, note)
        if is_blank(line) or is_comment(line):
            continue
        if header and _LIKE_A_SHAPE.match(line) and _is_bare_shape(line):
            raise InputError(f"this shape is above the header on line {header_number}: move it")
        if not header and (tally.calls or _LIKE_A_SHAPE.search(line.strip())):
            _add(_bare_cells(line), tally)
        elif number > _TITLE_LINES:
            raise InputError(f"there is no header or shape yet: {REMEDY}")
        elif not header and {"m", "n", "k"} & set(re.split(r"[\W_]+", line.lower())):
            raise InputError(f"{values.quoted(line.strip())} needs columns named m, n and k")
        else:
            note(f"taken for a title: {values.quoted(line.strip())}")
    return tally


def _find_header(start: list[str]) -> tuple[int, Header | None]:
    """The last candidate before the rows. One inside a comment counts only if it is alone."""
    found: dict[bool, tuple[int, Header]] = {}  # by whether it is inside a comment
    for number, line in enumerate(start[:_TITLE_LINES], start=1):
        if (header := header_in(line)) and len(header.titles) > 1:
            found[is_comment(line)] = number, header
        elif found and not is_comment(line) and _SIZES.match(line):
            break
    return found.get(False) or found.get(True, (0, None))


def _read_rows(lines: Iterator[str], header: Header, note: Note) -> Tally:
    header.adopt(note)
    tally, sums = Tally(), dict.fromkeys("mnk", 0)
    has_skipped_a_batch = False
    for line in filterfalse(is_blank, lines):
        if is_comment(line):
            if _SIZES.match(line):
                note(_COMMENT_NOTE.format(values.quoted(line.strip())))
            continue
        try:
            row = _row(_without_comment(line.rstrip("\n"), header, note), lines, header.separator)
            cells = _named(row, header)
            _check_format(cells, header, line)
            sizes = {name: _digits(cells.get(name, "")) for name in "mnk"}
            if any(map(_TOTAL.fullmatch, row)) and (sizes == sums or not all(sizes.values())):
                note(f"taken for a row of totals: {values.quoted(line.strip())}")
                continue
            call = _add(cells, tally, decimal_comma=header.separator == ";")
            if call == _BATCHED and not has_skipped_a_batch:
                has_skipped_a_batch = True
                note(_BATCHED_NOTE)
            for title, column, text in zip(header.titles, header.columns, row, strict=False):
                if text.lower() not in _NO_VALUE and not isinstance(call, str):
                    doubts.check(title, column, text, cells.get("dtype", "fp16"))
            sums = {name: sums[name] + sizes[name] for name in sums}
        except InputError:
            if not (another := header_in(line)):  # as where files were joined
                raise
            (header := another).adopt(note)
    return tally


def _row(text: str, lines: Iterator[str], separator: str) -> list[str]:
    """A quoted cell may run over several lines."""
    more = 0
    while (row := split(text, separator)) is None:
        following = next(lines, None) if text.count('"') % 2 else None
        if following is None or more == _TITLE_LINES or len(text) > MAX_LINE:
            where = f" {more} lines above" if more else ""
            raise InputError(f'a quotation mark{where} is unmatched: write "" for one in a cell')
        text, more = f"{text} {following.rstrip()}", more + 1
    return row


def _without_comment(text: str, header: Header, note: Note) -> str:
    if " #" not in text or not (found := _HASH.fullmatch(text)):
        return text
    kept, comment = found.groups()
    here, *later = header.columns[len(split(kept, header.separator) or [""]) - 1 :] or [None]
    cells_follow = later and header.separator != " " and header.separator in comment
    if cells_follow and here in (None, "group") and not kept.endswith('"'):
        return text  # the mark is within a name, such as `layer # 3`
    if cells_follow or here == "group":
        note(_COMMENT_NOTE.format(values.quoted(comment)))
    return kept


def _named(row: list[str], header: Header) -> dict[str, str]:
    if any(row[len(header.columns) :]):
        raise InputError(
            f"there are {len(row)} cells under {len(header.columns)} columns: put quotation marks "
            "round a cell that holds a separator, such as 4,096"
        )
    cells = {
        column: text[1:] if re.match(r"'+[=+\-@]", text) else text
        for column, text in zip(header.columns, row, strict=False)
        if column and text and (column == "group" or text.lower() not in _NO_VALUE)
    }
    if shape := cells.pop("shape", None):
        if len(sizes := re.split(_BY, shape)) != 3:
            raise InputError(f"shape is {values.quoted(shape)}: write MxNxK, such as 512x768x64")
        cells |= dict(zip("mnk", map(str.strip, sizes), strict=True))
    for column, text in cells_in(cells.get("layout", "")).items():
        if column in cells:
            raise InputError(f"layout gives {column} too: leave one of the two empty")
        cells[column] = text
    return cells


def _check_format(cells: dict[str, str], header: Header, line: str) -> None:
    """A row that was added by hand may leave the number out, and has format 1."""
    if text := cells.get(FORMAT_COLUMN):
        if (number := values.whole(FORMAT_COLUMN, text, 1, 2**31)) > FORMAT:
            raise InputError(f"the list has format {number}: upgrade gemm-staircase")
    elif header.columns[-1] == FORMAT_COLUMN and not line.endswith("\n"):
        raise InputError("the file is cut short in this row: restore it, or finish the line")


def _digits(text: str) -> int:
    return int(re.sub(r"[.,]0{1,2}$|[^0-9]", "", text[:40]) or 0)


def _bare_cells(line: str) -> dict[str, str]:
    """With no header: the sizes, and then a dtype and an epilogue in either order."""
    text = line.partition("#")[0].strip().strip('"|').strip()
    if shape := _SHAPE.match(text):
        words = [*shape.groups(), *re.findall(r'[^\s,;|"]+', text[shape.end() :])]
    else:
        spaced = re.match(r'[0-9,.]*[0-9]"?[\s;|]', text)  # so a comma separates thousands
        words = re.findall(r'[^\s;|"]+' if spaced else r'[^\s,;|"]+', text)
    if len(words) < 3 or not all(word.lstrip("+-")[:1].isdigit() for word in words[:3]):
        raise InputError(f"{values.quoted(line.strip())} is not a shape: {REMEDY}")
    cells = dict(zip("mnk", words, strict=False))
    for word in words[3:]:
        column = "epilogue" if values.squeezed(word) in values.EPILOGUE_SPELLINGS else "dtype"
        if word[0].isdigit() or column in cells:
            raise InputError(
                f"{values.quoted(word)} could mean several things: add a header, such as "
                "m,n,k,dtype,epilogue,calls"
            )
        cells[column] = word
    return cells


def _is_bare_shape(line: str) -> bool:
    try:
        call_from(_bare_cells(line))
    except InputError:
        return False
    return True


def _add(cells: dict[str, str], tally: Tally, decimal_comma: bool = False) -> Call:
    if missing := [name for name in "mnk" if name not in cells]:
        raise InputError(f"{missing[0]} is missing: fill it in, or begin the line with #")
    for name in filter(_WHOLE_COLUMN.fullmatch, cells):
        cells[name] = values.ungrouped(name, cells[name], decimal_comma)
    calls = values.whole("calls", cells.get("calls", "1"), 1, _MAX_CALLS)
    grouping = groupings.name_in(cells)
    batch = 1 if grouping else values.whole("batch", cells.pop("batch", "1"), 1, _MAX_CALLS)
    group = values.one_line(cells.get("group", ""))
    if len(group) > _MAX_GROUP:
        raise InputError(f"the group's name is over {_MAX_GROUP} characters: shorten it")
    if grouping == "moe":
        cells["epilogue"] = values.epilogue(cells.get("epilogue", "silu")).removeprefix("gated_")
    if values.flag("bias", cells.get("bias", "0")):
        epilogue = values.epilogue(cells.get("epilogue", "none")).removeprefix("bias")
        cells["epilogue"] = f"bias {epilogue}".removesuffix("none")
    call = _BATCHED if batch > 1 else call_from(cells)
    tally.add(call, calls, group or None)
    return call
