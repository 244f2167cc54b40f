"""Where a run's files go, and how it keeps the user informed."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from harness.spec.errors import InputError

_COMMITTED_REPORTS = Path(__file__).parents[2] / "reports"
_START = time.monotonic()


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _START:5.1f} s] {message}", file=sys.stderr, flush=True)


class OutputFolder:
    """Only `claim` touches it, so a run that cannot start changes nothing."""

    def __init__(self, arguments: Namespace, names: Iterable[str]) -> None:
        self.path: Path = arguments.out or Path("results", time.strftime("%Y%m%d-%H%M%S"))
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest} is not a folder that can be written: choose another --out")
        self._earlier = [self.path / name for name in names if (self.path / name).exists()]
        self._overwrite = arguments.overwrite
        committed = self.path.resolve().is_relative_to(_COMMITTED_REPORTS.resolve())
        if self._earlier and committed and not self._overwrite:
            raise InputError(
                f"{self._earlier[0]} is a committed report: pass --overwrite to replace it, or "
                "choose another --out"
            )

    def claim(self) -> Path:
        """Sets an earlier run's measurements aside, unless told to overwrite them."""
        self.path.mkdir(parents=True, exist_ok=True)
        while self._earlier and not self._overwrite:
            old = self._earlier.pop()
            names = (old.with_stem(f"{old.stem}.{number}") for number in count(1))
            kept = old.rename(next(name for name in names if not name.exists()))
            progress(f"the earlier {old} is now {kept}")
        return self.path
