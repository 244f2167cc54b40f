#!/usr/bin/env python3
"""Writes benchmarks/unseen.csv: seeded bf16 shapes that nothing was tuned or fitted on.

Each extent is log-uniform: M from 1 to 16,384, N from 256 to 32,768 and K from 128 to 16,384. A
shape over 3e11 FLOPs is drawn again. The four layouts take turns.

In an aligned shape, each extent that is contiguous in some operand is rounded up to a multiple of
8, 64 or 128, drawn once for the shape. An unaligned shape is not rounded, and has at least one
operand whose lines are no multiple of 16 bytes.
"""

import math
import random
from collections.abc import Iterator
from itertools import cycle, product
from pathlib import Path

PATH = Path(__file__).resolve().parent.parent / "benchmarks" / "unseen.csv"
SEED, SHAPES, UNALIGNED = 1, 116, 16
RANGES = {"m": (1, 16384), "n": (256, 32768), "k": (128, 16384)}
MOST_FLOPS = 3e11


def extents(draw: random.Random, a_order: str, b_order: str, aligned: bool) -> dict[str, int]:
    contiguous = {a_order[1], b_order[1], "n"}  # in A, B and D
    while True:
        # Only `random` itself gives the same numbers in every version of Python.
        sizes = {name: round(lo * (hi / lo) ** draw.random()) for name, (lo, hi) in RANGES.items()}
        step = (8, 64, 128)[int(3 * draw.random())] if aligned else 1
        sizes |= {name: step * math.ceil(sizes[name] / step) for name in contiguous}
        is_aligned = all(sizes[name] % 8 == 0 for name in contiguous)
        has_a_layout = a_order == "mk" or sizes["m"] > 1  # one row is stored both ways at once
        if is_aligned == aligned and has_a_layout and 2 * math.prod(sizes.values()) <= MOST_FLOPS:
            return sizes


def lines() -> Iterator[str]:
    yield "# Written by tools/unseen_shapes.py, which states the distribution."
    yield "group,m,n,k,dtype,a_order,b_order"
    draw, layouts = random.Random(SEED), cycle(product(("mk", "km"), ("nk", "kn")))
    for index, (a_order, b_order) in zip(range(SHAPES), layouts, strict=False):
        aligned = index < SHAPES - UNALIGNED
        m, n, k = extents(draw, a_order, b_order, aligned).values()
        yield f"{'aligned' if aligned else 'unaligned'},{m},{n},{k},bf16,{a_order},{b_order}"


def text() -> str:
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    PATH.write_text(text())
