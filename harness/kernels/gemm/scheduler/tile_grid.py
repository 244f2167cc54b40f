"""The one choice that tile_grid.cuh leaves to the plan."""

import math

from harness.spec import ceil_div


def group_rows(down: int, workers: int, aspect: float) -> int:
    """A wave reads least when it is square, and groups of even height keep it so.

    `aspect` is the rows of B that a worker loads, for each row of A.
    """
    return max(1, ceil_div(down, max(1, round(down / math.sqrt(workers * aspect)))))
