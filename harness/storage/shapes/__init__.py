"""Shape lists: tables, cuBLASLt logs and TunableOp files in, and one kind of CSV out."""

import re
from collections.abc import Iterator
from pathlib import Path

from harness.spec.errors import InputError
from harness.storage.shapes import cublaslt_log, table, tunableop
from harness.storage.shapes.cells import OPTIONAL_COLUMNS, cells_of
from harness.storage.shapes.header import FORMAT_COLUMN, format_of
from harness.storage.shapes.lines import Lines, Note
from harness.storage.shapes.shape_list import Shape, ShapeList, Tally
from harness.storage.shapes.summary import layout_note
from harness.storage.shapes.values import one_line

__all__ = ["Shape", "ShapeList", "layout_note", "read_shapes", "shapes_csv"]
_ALWAYS = ("m", "n", "k", "dtype", "epilogue", "calls")


def read_shapes(path: Path | str, progress: Note = lambda message: None) -> ShapeList:
    """`progress` hears how far a large file has got, and of any line or column left out."""
    lines = Lines(progress)
    try:
        tally, remedy = _read(*lines.of(path), lines.note)
    except InputError as error:
        where = f"{path}, line {lines.number}" if lines.number else path
        raise InputError(f"{where}: {error}") from None
    except OSError as error:
        remedy = "name a table or a log of shapes"
        raise InputError(f"cannot read {path} ({error.strerror}): {remedy}") from None
    if not tally.calls:
        raise InputError(f"{path} has no shapes: {remedy}")
    return tally.shape_list()


def _read(start: list[str], lines: Iterator[str], note: Note) -> tuple[Tally, str]:
    content = [line for line in start if not table.is_comment(line)]
    if any(map(cublaslt_log.recognises, content)):
        return cublaslt_log.read(lines), cublaslt_log.REMEDY
    if any(map(tunableop.recognises, content)):
        return tunableop.read(lines, note), tunableop.REMEDY
    return table.read(start, lines, note), table.REMEDY


def shapes_csv(shape_list: ShapeList) -> str:
    """It reads back the same, and a spreadsheet will not run it. An optional column appears only
    if some shape needs it."""
    rows = [_cells(shape) for shape in shape_list.shapes]
    used = set().union(*rows)
    optional = (name for name in ("group", *OPTIONAL_COLUMNS) if name in used)
    columns = [*_ALWAYS, *optional, FORMAT_COLUMN]  # last, so that a row cut short lacks it
    lines = [columns, *([_escaped(row.get(name, "")) for name in columns] for row in rows)]
    return "".join(f"{','.join(line)}\n" for line in lines)


def _cells(shape: Shape) -> dict[str, str]:
    problem = shape.problem
    always = (problem.m, problem.n, problem.k, problem.dtype, problem.epilogue, shape.calls)
    cells = dict(zip(_ALWAYS, map(str, always), strict=True)) | cells_of(problem)
    cells[FORMAT_COLUMN] = str(format_of(cells))
    return cells | ({"group": one_line(shape.group)} if shape.group else {})


def _escaped(text: str) -> str:
    if not text or text.isalnum():
        return text
    if re.match(r"'*[=+\-@]", text) and not re.fullmatch(r"-[0-9.]+", text):
        text = f"'{text}"
    # The csv module would not quote a `#`, which begins a comment, or another locale's `;`.
    return '"' + text.replace('"', '""') + '"' if re.search('[,;"#]', text) else text
