"""Opens a shape list, tells its format from its first lines, and says where it is wrong."""

from collections.abc import Callable
from pathlib import Path

from harness.spec.errors import InputError
from harness.spec.shapes import cublaslt_log, table, tunableop
from harness.spec.shapes.lines import Lines
from harness.spec.shapes.shape_list import ShapeList, Tally

_LOOK_AHEAD = 262_144  # characters: a log sent to stdout begins with the program's own output


def read_shapes(
    path: Path | str, progress: Callable[[str], None] = lambda message: None
) -> ShapeList:
    """`progress` hears how far a large file has got, and of any title or column left out."""
    try:
        with open(path, "rb") as file:
            lines = Lines(file, progress)
            try:
                tally, remedy = _read(lines, progress)
            except InputError as error:
                where = f"{path}, line {lines.number}" if lines.number else path
                raise InputError(f"{where}: {error}") from None
    except OSError as error:
        raise InputError(
            f"cannot read {path} ({error.strerror}): name a table or a log of shapes"
        ) from None
    if not tally.calls:
        raise InputError(f"{path} has no shapes: {remedy}")
    return tally.shape_list()


def _read(lines: Lines, progress: Callable[[str], None]) -> tuple[Tally, str]:
    start = lines.peek(_LOOK_AHEAD)
    content = [line for line in start if not table.is_comment(line)]
    if any(map(cublaslt_log.recognises, content)):
        return cublaslt_log.read(lines), cublaslt_log.REMEDY
    if any(map(tunableop.recognises, content)):
        return tunableop.read(lines), tunableop.REMEDY
    return table.read(lines, start, progress), table.REMEDY
