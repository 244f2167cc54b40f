"""What a call of several products costs, for many configurations at once.

The groups' sizes are on the GPU, so it goes by typical ones. Its constants are the dense model's.
"""

from typing import Any

import numpy as np

from harness.kernels.family import Column, Columns
from harness.kernels.gemm.cost import longest
from harness.kernels.gemm.cost_constants import FITTED
from harness.kernels.gemm.formats import format_of
from harness.kernels.gemm.groups.schedules import schedule_of
from harness.spec import BlockScales, DeviceSpec, Problem

_WORTH_A_LONG_COMPILE = 1.012


def microseconds(problem: Problem, of: Columns[Any], device: DeviceSpec) -> Column:
    c, typical = FITTED, schedule_of(problem).typical()
    rows, weights = typical.rows[:, None], problem.n * problem.weights
    cluster = of.cluster_m * of.cluster_n
    down = typical.products * np.ceil(rows / (of.tile_m * of.cluster_m)).mean(axis=0)
    across = np.ceil(weights / (of.tile_weights * of.cluster_n))
    workers = np.array(device.resident_clusters)[cluster.astype(int) - 1]
    waves = down * across / np.maximum(workers, 1)
    rounds = np.ceil(waves) if len(rows) == 1 else np.maximum(np.ceil(waves - 0.2), waves)
    of_a, of_b = format_of(problem).line_bytes
    steps = np.ceil(typical.depth * problem.dtype.size / 128)

    # A tile multiplies whole wgmmas, and only those that hold a row.
    grain = np.where(of.grain, of.grain, np.maximum(of.tile_m / of.consumers, 64))
    grain = np.where((of.swapped > 0) & (of.grain == 0), of.tile_m, grain)
    padded = np.ceil(rows / np.minimum(grain, of.tile_m)) * grain
    multiplied = typical.products * padded.mean(axis=0) / (down * of.cluster_m)
    loaded = np.minimum(multiplied, of.tile_m)
    # A cluster takes as long as its first block, which has the most rows.
    whole, rest = np.divmod(padded, of.tile_m * of.cluster_m)
    in_the_first = (whole * of.tile_m + np.minimum(rest, of.tile_m)).mean(axis=0)
    busiest = np.where(of.cluster_m > 1, typical.products * in_the_first / down, multiplied)
    multiply = c.wgmma_column * busiest * of.tile_weights / 64
    left, right = np.where(of.swapped, [of.block_m, multiplied], [multiplied, of.block_n])
    reading = left / 64 * (64 + right)
    receiving = c.line_into_sm * (loaded + of.tile_weights * of_b / of_a)
    slots = np.where(of.half_ring, 100, 208) * 8 // (of.tile_m + of.tile_weights)
    latency = (c.load_latency + c.queueing) / (np.minimum(slots, 13) - 1)
    step = longest(4, multiply, c.wgmma_read * reading, receiving, latency, c.shortest_step)
    if isinstance(problem.quantisation, BlockScales):  # read off an H100's times
        step = step * np.where(of.tile_m * of.cluster_m > 128, 1.07, 1)
    outputs = loaded * of.tile_weights / 1e6
    store = outputs * (c.unhidden_store / 2 + 1.5 * c.swapped_store * of.swapped)
    path = rounds * (steps * step + c.between_tiles + store) + c.last_store * outputs

    block_steps = down * across * cluster * steps
    l2 = (
        block_steps
        * (loaded / of.cluster_n + of.tile_weights * of_b / of_a / of.cluster_m)
        * 128e-9
    )
    share_of_b = min(1, typical.products / np.prod([axis.size for axis in problem.b.batch]))
    dram = (problem.bytes_moved - (1 - share_of_b) * _bytes_of_weights(problem)) / 1e9
    energy = (
        c.energy_multiply * block_steps * multiplied * of.tile_weights * 128e-12
        + c.energy_shared * block_steps * reading * 128e-9
        + c.energy_l2 * l2
        + c.energy_dram * dram
    )
    total = c.launch + longest(3, path, c.dram * dram, c.l2 * l2, energy)
    total = total * np.where(of.grain, _WORTH_A_LONG_COMPILE, 1)
    return np.where(
        workers > 0,
        total + c.cluster_launch * (cluster > 1) - c.half_ring_saving * of.half_ring,
        np.inf,
    )


def _bytes_of_weights(problem: Problem) -> int:
    return sum(x.size * x.dtype.size for x in (problem.b, problem.up) if x)
