"""The winners that tuning found, in one JSON file that many processes may share."""

import contextlib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs

from harness.spec.errors import InputError
from harness.spec.ranges import top_of_range
from harness.storage.regime import Regime
from harness.storage.stored import Count, Document, Measure, NewerFormatError, StoredFormat
from harness.storage.tuning_format_1 import migrate

_FILE = StoredFormat("tuning table", "tune again", number=2)
_LOCK_SECONDS = 60
_VARIABLE = "GEMM_STAIRCASE_TUNING"
_LAYOUT_OF = r"(\b(?:{})=\w+)\[[^]]*:(-?\d+)\]"
_GROWS_WITH_M = re.compile(
    _LAYOUT_OF.format("A|C|D|SCALE_A|SOURCES|PREACTIVATION|GRAD_OUT|(?:GRAD_)?EXPERT_[A-Z]+")
)
_GROWS_WITH_K = re.compile(_LAYOUT_OF.format("A|B|SOURCES"))
_SHAPE = re.compile(r"(\d+)(x\d+x)(\d+)")
# Only a table may be set aside as damaged: one that shows its key, or was cut off before it.
_SIGNATURE = re.compile(rb'"environments"|\A[\s\0{]*+("format":\s*\d+)?[\s,}]*\Z')


@dataclass(frozen=True)
class Environment:
    """Where a measurement was made."""

    gpu: str
    nvrtc: str
    cublas: str
    sources: str = ""  # format 1 kept the entries of each version of the kernels apart


@dataclass(frozen=True)
class Tuned:
    winner: Literal["custom", "cublas"]
    config: dict[str, int | str] | None = None  # our fastest: its family, revision and knobs
    custom_microseconds: Measure | None = None
    # cuBLASLt's fastest, which only the version that made it can read.
    algorithm: Annotated[str, msgspec.Meta(pattern="^([0-9a-fA-F]{2})*$")] | None = None
    algorithm_workspace_bytes: Count = 0
    cublas_microseconds: Measure | None = None
    regime: Regime = Regime.BURST  # of both times

    def beats(self, other: "Tuned") -> bool:
        """Times from two regimes cannot be compared."""
        ours, theirs = (getattr(x, f"{x.winner}_microseconds") for x in (self, other))
        return self.regime == other.regime and bool(ours) and (not theirs or ours < theirs)


def default_path() -> Path:
    """With the user's data and not in the cache, because it is costly to remake."""
    if chosen := os.environ.get(_VARIABLE):
        return Path(chosen)
    return _usual_path(os.environ.get("HOME"), os.environ.get("XDG_DATA_HOME"))


@cache  # every new kind of call asks
def _usual_path(*what_it_depends_on: str | None) -> Path:
    try:
        return platformdirs.user_data_path("gemm-staircase") / "tuning.json"
    except RuntimeError:
        raise InputError(
            f"there is no home folder for the tuning table: set HOME or {_VARIABLE}"
        ) from None


def has_table() -> bool:
    try:
        return os.path.exists(default_path())  # `Path.exists` raises in an unreadable folder
    except InputError:
        return False


def range_of(key: str) -> str:
    """A problem's key, less all that changes with the number of tokens inside its range.

    That number is M, except in groups along K.
    """
    if not (shape := _SHAPE.match(key)):
        return key
    m, between, k = shape.groups()
    if " along K " in key:
        sizes, grows = f"{m}{between}{top_of_range(int(k))}", _GROWS_WITH_K
    else:
        sizes, grows = f"{top_of_range(int(m))}{between}{k}", _GROWS_WITH_M
    return sizes + grows.sub(
        lambda found: f"{found[1]}[{'rows' if found[2] == '1' else 'columns'}]", key[shape.end() :]
    )


class _Contents:
    """Edits go to the document as it was read, so that keys unknown to us survive."""

    def __init__(self, document: Document | None = None) -> None:
        self.document = document or {"environments": []}
        self.sections: dict[Environment, Document] = {}
        self.tuned: dict[Environment, dict[str, Tuned]] = {}
        for section in msgspec.convert(self.document.get("environments"), list[Document]):
            if (environment := msgspec.convert(section, Environment)) in self.sections:
                raise ValueError("it lists an environment twice")
            self.sections[environment] = section
            self.tuned[environment] = msgspec.convert(section.get("entries"), dict[str, Tuned])

    @cached_property
    def by_range(self) -> dict[str, list[tuple[Environment, str]]]:
        """Each range's entries, the latest first."""
        found = defaultdict(list)
        for environment, entries in reversed(self.tuned.items()):
            for key in reversed(entries):
                found[range_of(key)].append((environment, key))
        return dict(found)

    def section(self, environment: Environment) -> Document:
        if environment not in self.sections:
            self.sections[environment] = asdict(environment) | {"entries": {}}
            self.document["environments"].append(self.sections[environment])
        return self.sections[environment]


class TuningTable:
    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self._seen: tuple[object, _Contents] = (None, _Contents())

    def lookup(self, here: Environment, key: str) -> Tuned | None:
        """For this GPU: the key's own entry, or else another of its range of M.

        Of several, that of the nearest environment, and then the latest.
        """
        contents = self._current()
        found = [x for x in contents.by_range.get(range_of(key), ()) if x[0].gpu == here.gpu]
        if not found:
            return None
        held, nearest = max(
            found, key=lambda x: (x[1] == key, x[0].cublas == here.cublas, x[0] == here)
        )
        entry = contents.tuned[held][nearest]
        return entry if held.cublas == here.cublas else replace(entry, algorithm=None)

    def keys_in_range(self, key: str) -> set[str]:
        return {own for _, own in self._current().by_range.get(range_of(key), ())}

    def has(self, key: str) -> bool:
        """For any GPU."""
        return any(key in entries for entries in self._current().tuned.values())

    def store(self, environment: Environment, key: str, tuned: Tuned) -> None:
        entry = msgspec.to_builtins(tuned, enc_hook=float)  # a time may be a NumPy float
        msgspec.convert(entry, Tuned)  # or the next writer would set the whole table aside
        with self._editing() as contents:
            entries = contents.section(environment)["entries"]
            entries[key] = entries.get(key, {}) | entry

    def merge(self, other_path: Path) -> int:
        """Returns how many entries were added or improved."""
        other, changed = _FILE.load(other_path, _parse), 0
        with self._editing() as contents:
            for environment, theirs in other.tuned.items():
                ours, source = contents.tuned.get(environment, {}), other.sections[environment]
                section = contents.section(environment)
                section.update(source | section)
                for key, tuned in theirs.items():
                    if key not in ours or tuned.beats(ours[key]):
                        section["entries"][key] = source["entries"][key]
                        changed += 1
        return changed

    def _current(self) -> _Contents:
        """Costs one `stat` while the file is unchanged, and never changes it."""
        try:
            status = os.stat(self.path)
        except OSError:
            return _Contents()
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        seen = self._seen  # another thread may replace it
        if version != seen[0]:
            try:
                seen = version, _FILE.load(self.path, _parse)
            except InputError as error:
                seen = version, _Contents()
                warnings.warn(f"the tuning table is ignored: {error}", stacklevel=3)
            self._seen = seen
        return seen[1]

    @contextlib.contextmanager
    def _editing(self) -> Iterator[_Contents]:
        from filelock import FileLock  # slow to import, and most processes only read

        path = Path(os.path.realpath(self.path))  # a link to a shared table must stay a link
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The table's own mode says who may write. The lock must not shut any of them out.
            with FileLock(f"{path}.lock", timeout=_LOCK_SECONDS, mode=0o666):
                contents = _read_or_set_aside(path) if path.exists() else _Contents()
                yield contents
                _FILE.save(path, contents.document | {"format": _FILE.number})
        except OSError as error:
            raise InputError(
                f"cannot write the tuning table {self.path} ({error}): set {_VARIABLE} to a file "
                "that you can write"
            ) from None
        self._seen = None, _Contents()


def _parse(document: Document) -> _Contents:
    contents = _Contents(document)
    return _Contents(migrate(document)) if document["format"] == 1 else contents


def _read_or_set_aside(path: Path) -> _Contents:
    """Under the lock, or it might move the table that another process has just begun."""
    if not _SIGNATURE.search(path.read_bytes()):
        raise InputError(f"{path} is no tuning table: set {_VARIABLE} to another file")
    try:
        return _parse(_FILE.read(path))
    except NewerFormatError as error:
        raise InputError(f"{error}, or set {_VARIABLE} to another file") from None
    except (ValueError, msgspec.ValidationError) as error:
        names = (path.with_name(f"{path.name}.damaged-{number}") for number in count(1))
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        warnings.warn(
            f"the tuning table {path} is damaged ({error}) and is now {kept}: mend it and move "
            "it back, or tune again",
            stacklevel=2,
        )
        return _Contents()
