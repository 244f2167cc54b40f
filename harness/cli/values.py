"""The kinds of value that a flag takes."""

import re
from argparse import ArgumentTypeError

from harness.spec.problem import MAX_EXTENT


def size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or not 1 <= int(text) <= MAX_EXTENT:
        raise ArgumentTypeError(f"{text!r} is not a size: give a whole number, 1 to {MAX_EXTENT}")
    return int(text)


def shape(text: str) -> tuple[int, ...]:
    extents = re.split("[xX\N{MULTIPLICATION SIGN}]", text)
    if len(extents) not in (2, 3):
        raise ArgumentTypeError(f"{text!r} is not a shape: write MxNxK, such as 512x4096x1024")
    return tuple(size(extent) for extent in extents)


def knob(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"([A-Za-z_]\w*)=(-?[0-9]{1,9})", text, re.ASCII)
    if not found:
        raise ArgumentTypeError(f"{text!r} is not KNOB=NUMBER, such as BLOCK_N=128")
    return found[1], int(found[2])
