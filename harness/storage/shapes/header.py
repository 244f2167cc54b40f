"""A table's header: what separates its cells, and which column is which."""

import csv
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from harness.spec.errors import InputError
from harness.storage.shapes import groupings, layouts, quantisations, values
from harness.storage.shapes.cells import OPTIONAL_COLUMNS
from harness.storage.shapes.lines import Note

# A column and not a line above the header, so that the file is still CSV to any other reader.
FORMAT_COLUMN, FORMAT = "list_format", 2
# In format 1, these titles mean nothing. So they are read only beside the column that they serve.
_BESIDE = {
    "grouping": {"experts", *groupings.SETTINGS, *layouts.GROUPED_COLUMNS},
    quantisations.COLUMN: set(quantisations.SETTINGS),
}

_SYNONYMS = {
    "shape": "shapes mxnxk mnk",
    "dtype": "dtypes type datatype precision adtype inputdtype indtype",
    "epilogue": "epilog epilogues activation",
    "calls": "count counts callcount ncalls numcalls",
    "group": "groups",
    "batch": "batchcount",
    "experts": "numexperts nexperts",
    quantisations.COLUMN: "quantization",
    "zeros": "haszeros zeropoint zeropoints",
    "bias": "hasbias",
    "b_dtype": "wdtype weightdtype",
    "out_dtype": "outputdtype ddtype outtype outputtype",
    **{f"out_{part}": f"d{part}" for part in ("order", "pitch", "strides", "offset")},
}
_COLUMNS = {
    spelling: column
    for column in (*"mnk", "layout", *_SYNONYMS, *OPTIONAL_COLUMNS, FORMAT_COLUMN)
    for spelling in (values.squeezed(column), *_SYNONYMS.get(column, "").split())
}


@dataclass(frozen=True)
class Header:
    separator: str  # a space stands for any run of white space
    titles: list[str]
    columns: list[str | None]  # None for one that means nothing to us

    @property
    def unknown(self) -> list[str]:
        return [t for t, column in zip(self.titles, self.columns, strict=True) if t and not column]

    def adopt(self, note: Note) -> None:
        named = Counter([*filter(None, self.columns), *("mnk" if "shape" in self.columns else "")])
        if twice := [column for column in named if named[column] > 1]:
            raise InputError(f"two columns give {twice[0]}: remove or rename one")
        if self.unknown:
            note(f"not reading the columns {', '.join(map(values.quoted, self.unknown[:20]))}")


def format_of(cells: Mapping[str, str]) -> int:
    """The lowest that can hold a row with these cells, so that most lists suit older readers."""
    return 2 if cells.keys() & _BESIDE or cells["dtype"] == values.TF32 else 1


def header_in(line: str) -> Header | None:
    text = re.sub(r"^\s*(#+|//)(\s+|(?=\w))|\s# +[^\s,;|].*", "", line.rstrip("\n"))
    found = []
    for separator in ",;\t| ":
        titles = split(text, separator) or []
        columns = [_column(title) for title in titles]
        for absent in _BESIDE.keys() - columns:
            columns = [None if column in _BESIDE[absent] else column for column in columns]
        if {"m", "n", "k"} <= set(columns):
            columns = [None if column == "shape" else column for column in columns]
        elif "shape" not in columns:
            continue
        header = Header(separator, titles, columns)
        # Prose such as "Shapes of Llama" or "sizes are M N K" is a title.
        if separator != " " or len(header.unknown) <= len(titles) // 2 - ("shape" in columns):
            found.append(header)
    return max(found, key=lambda header: sum(map(bool, header.columns)), default=None)


def split(text: str, separator: str) -> list[str] | None:
    """None if a quotation mark is unmatched."""
    text = " ".join(text.split()) if separator == " " else text
    # The csv module allows no space after a closing quotation mark.
    for attempt in (text, re.sub(r'" +(?=[,;\t|]|$)', '"', text)):
        with suppress(csv.Error):
            rows = csv.reader([attempt], delimiter=separator, skipinitialspace=True, strict=True)
            return [cell.strip() for cell in next(rows, [])]
    return None


def _column(title: str) -> str | None:
    return _COLUMNS.get(values.squeezed(re.sub(r"(?<=\w)\s*\([^()]*\)$", "", title)))
