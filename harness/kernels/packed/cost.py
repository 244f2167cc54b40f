"""What one product with packed weights costs, for many configurations at once."""

from typing import Any

import numpy as np

from harness.kernels.family import Column, Columns
from harness.kernels.gemm.cost import longest
from harness.kernels.gemm.cost_constants import FITTED
from harness.kernels.gemm.formats.packed import Packed
from harness.spec import DeviceSpec, Problem, ceil_div
from harness.spec.aspects.packed_weights import DEPTH, ROWS

# In microseconds, to decode one block on an H100: a lone consumer's time, its share of a busy SM's,
# and what it adds to wgmmas that hide it.
_DECODE_ALONE, _DECODE_SHARED, _DECODE_HIDDEN = 0.19, 0.15, 0.025


def microseconds(problem: Problem, of: Columns[Any], device: DeviceSpec, m: Column) -> Column:
    c, steps, splits = FITTED, ceil_div(problem.k, DEPTH), np.maximum(of.splits, 1)
    cluster, rows = splits * of.cluster_n, np.minimum(m, of.tile_m)
    tiles = np.ceil(m / of.tile_m) * np.ceil(problem.n / of.block_m / of.cluster_n)
    workers = np.array(device.resident_clusters)[cluster.astype(int) - 1]
    waves = np.ceil(tiles / np.maximum(workers, 1))
    together = np.minimum(waves, 1 + of.half_ring)  # blocks on the busiest SM
    rounds, blocks = np.ceil(waves / together), together * of.block_m / ROWS

    # The next launch may then crowd some SMs, which one consumer each can bear and two cannot.
    blocks = blocks * np.where((of.half_ring > 0) & (of.consumers > 1) & (together == 1), 1.35, 1)

    of_a, of_b = Packed.line_bytes[0] * rows, Packed.line_bytes[1] * of.block_m
    multiply = 2 * c.wgmma_column * of.block_n * blocks
    decode = np.maximum(_DECODE_ALONE * of.block_m / ROWS / of.consumers, _DECODE_SHARED * blocks)
    receiving = c.line_into_sm * together * (of_a + of_b) / 128
    step = longest(2, multiply, decode, receiving) + _DECODE_HIDDEN * blocks

    outputs = rows * of.block_m / 1e6
    sending = (c.exchange * outputs + c.exchange_column * of.block_n) * (1 - 1 / splits)
    ending = np.where(of.splits, together * (c.skinny_store * outputs + sending), c.between_tiles)
    path = rounds * (np.ceil(steps / splits) * step + ending)
    path = path + np.where(of.splits, (rounds - 1) * c.skinny_restart, c.last_store * outputs)
    l2 = tiles * steps * (of_a + of_b * of.cluster_n) / 1e9
    launch = c.launch + c.cluster_launch * (cluster > 1) - c.half_ring_saving * of.half_ring
    total = (
        launch
        + c.crowding * (together > 1)
        + longest(3, path, c.dram * problem.b.size / 1e9, c.l2 * l2)
    )
    return np.where((workers > 0) & (splits <= steps), total, np.inf)
