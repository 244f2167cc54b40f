"""What a build needs to carry an instrument of `include/instrument/`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.compiler.headers import INCLUDE

_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_UP_TO_THE_BODY = re.compile(rb"\b__global__\b[^{;]*\{")


@dataclass(frozen=True)
class Instrument:
    macro: str
    header: Path
    edit: Callable[[bytes], bytes] = bytes  # of the source's text

    @property
    def options(self) -> list[str]:
        return [f"-D{self.macro}", f"--pre-include={self.header}"]


def _with_lifetimes(source: bytes) -> bytes:
    """Adds to each `__global__` function on the line of its brace, so that no line moves."""
    code = _COMMENT_OR_STRING.sub(lambda found: b" " * len(found[0]), source)
    for found in reversed(list(_UP_TO_THE_BODY.finditer(code))):
        source = source[: found.end()] + b" trace::Lifetime trace_lifetime;" + source[found.end() :]
    return source


WATCHDOG = Instrument("CHECKED_BUILD", INCLUDE / "instrument" / "watchdog.cuh")
TRACE = Instrument("TRACED_BUILD", INCLUDE / "instrument" / "trace.cuh", _with_lifetimes)
RACECHECK = Instrument("RACECHECK_BUILD", INCLUDE / "instrument" / "racecheck.cuh")
