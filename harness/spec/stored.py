"""What the JSON files that users keep have in common: a format number, and one way to refuse."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from harness.spec.errors import InputError
from harness.spec.files import write_atomically

Document = dict[str, Any]
Parsed = TypeVar("Parsed")
AnyPath = str | os.PathLike[str]


class NewerFormatError(InputError):
    """A later version wrote the file. It is sound, so it must be left as it is."""


class OtherKindError(ValueError):
    """The file is one of ours, but not the sort that was asked for."""


@dataclass(frozen=True)
class StoredFormat:
    noun: str
    remedy: str  # for a damaged file that cannot be restored
    number: int = 1  # the one that is written, and the newest that is read

    def save(self, path: AnyPath, document: Document, compact: bool = False) -> None:
        layout: dict[str, Any] = {"separators": (",", ":")} if compact else {"indent": 1}
        text = json.dumps({"format": self.number} | document, **layout)
        write_atomically(Path(path), f"{text}\n".encode())

    def read(self, path: AnyPath) -> Document:
        """For a caller with its own answer to damage, which is a bare `ValueError`."""
        try:
            document = json.loads(Path(path).read_bytes())
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        number = document.get("format") if isinstance(document, dict) else None
        if type(number) is not int or number < 1:
            raise ValueError('it has no "format" number')
        if number > self.number:
            raise NewerFormatError(f"{path} has format {number}: upgrade gemm-staircase")
        return document

    def load(self, path: AnyPath, parse: Callable[[Document], Parsed]) -> Parsed:
        """`parse` raises `ValueError` for damage. Every failure leaves here as an `InputError`."""
        try:
            return parse(self.read(path))
        except NewerFormatError:
            raise
        except OSError as error:
            raise InputError(f"cannot read {path} ({error.strerror}): name a {self.noun}") from None
        except OtherKindError as error:
            raise InputError(
                f'{path} has the kind "{error}", so it is no {self.noun}: name another file'
            ) from None
        except ValueError as error:
            raise InputError(
                f"{path} is damaged or is no {self.noun} ({error}): restore it, or {self.remedy}"
            ) from None


def kind_of(document: Document) -> str:
    kind = document.get("kind", "ladder")
    if not isinstance(kind, str) or not kind.isidentifier():
        raise ValueError(f'"kind" is {kind!r}')
    return kind


def require_kind(document: Document, wanted: str) -> None:
    if "kind" in document and (kind := kind_of(document)) != wanted:
        raise OtherKindError(kind)


def fits(value: Any, annotation: Any) -> bool:
    """Whether a value from JSON suits a field. No number that we record is negative or NaN."""
    if get_origin(annotation) is dict:
        item = get_args(annotation)[1]
        return isinstance(value, dict) and all(_item_fits(v, item) for v in value.values())
    types = get_args(annotation) or (annotation,)
    if type(value) in (int, float):
        return (float in types or type(value) in types) and 0 <= value < 2**63
    return type(value) in types


def _item_fits(value: Any, annotation: Any) -> bool:
    return type(value) is int or fits(value, annotation)  # a knob may be negative
