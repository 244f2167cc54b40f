"""A file as numbered lines of text, in any usual encoding and in bounded memory."""

import codecs
import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterator

from harness.spec.errors import InputError

_MAX_LINE = 65_536
_PROGRESS_STEP = 50_000_000
_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or an archive: save the sheet as CSV",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed: unpack it first",
}
_INVISIBLE = re.compile("[\ufeff\u200b]")


class Lines:
    """Each line keeps its ending. `number` is that of the last one handed out, for messages."""

    def __init__(self, file: io.BufferedReader, progress: Callable[[str], None]) -> None:
        self.number = 0
        self._source = self._read(file, progress)
        self._ahead: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        while self._ahead:
            self.number += 1
            yield self._ahead.popleft()
        for line in self._source:
            self.number += 1
            yield line

    def peek(self, characters: int) -> list[str]:
        """The first lines. They are handed out again, so a pipe can be read too."""
        characters -= sum(map(len, self._ahead))
        while characters > 0 and (line := next(self._source, None)):
            self._ahead.append(line)
            characters -= len(line)
        return list(self._ahead)

    def _read(self, file: io.BufferedReader, progress: Callable[[str], None]) -> Iterator[str]:
        encoding, size = _encoding(file.peek(64)[:64]), os.fstat(file.fileno()).st_size
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        width = len("  ".encode(encoding)) - len(" ".encode(encoding))
        done, due = 0, _PROGRESS_STEP
        with io.TextIOWrapper(file, encoding, errors) as text:
            while line := text.readline(_MAX_LINE + 1):
                if len(line) > _MAX_LINE or "\0" in line:
                    self.number += len(self._ahead) + 1
                    cause = "is not text" if "\0" in line else f"is over {_MAX_LINE:,} characters"
                    raise InputError(f"the line {cause}: is this a table or a log of shapes?")
                done += len(line) * width
                if done >= due:
                    due += _PROGRESS_STEP
                    total = f" of {size // 10**6:,}" if size else ""
                    progress(f"read {done // 10**6:,}{total} MB")
                yield line if line.isascii() else _mended(line)


def _encoding(start: bytes) -> str:
    for signatures, what in _NOT_TEXT.items():
        if start.startswith(signatures):
            raise InputError(f"the file is {what}")
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if re.match(b"([^\0]\0){2}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(b"(\0[^\0]){2}", start) else "utf-8"


def _mended(line: str) -> str:
    """What is not UTF-8 is taken for Windows-1252, which Excel's plain CSV is in the West."""
    try:
        line.encode()
    except UnicodeEncodeError:
        line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
    return _INVISIBLE.sub("", line) or "\n"
