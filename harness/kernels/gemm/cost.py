"""What the mainloop and the launch cost, for many configurations of one family at once.

The mainloop takes about the longest of: the busiest block's steps, the traffic through DRAM, the
traffic through L2, and the energy at the power limit. A family adds its stores and reductions.
"""

from typing import Any, NamedTuple

import numpy as np

from harness.kernels.family import Column, Columns
from harness.kernels.gemm.cost_constants import Constants
from harness.spec import BlockScales, DeviceSpec, Problem
from harness.spec.matrix import Matrix
from harness.spec.operands import BY_ROW, A, D


class Work(NamedTuple):
    """How a problem falls on the GPU."""

    m: Column
    cluster_m: Column
    cluster_n: Column
    splits: Column  # blocks of a cluster that share one tile's K
    steps: float
    tiles: Column  # a cluster's tile counts as one
    workers: Column
    rounds: Column  # of whole tiles
    is_sensible: Column
    split_tiles: Column = 0  # those of the last wave, if workers share their K
    split_steps: Column = 0  # that one worker takes of them

    @property
    def waves(self) -> Column:
        return self.tiles / self.workers


def whole_tiles(
    problem: Problem,
    of: Columns[Any],
    device: DeviceSpec,
    m: Column,
    cluster_m: Column = 1,
    cluster_n: Column = 1,
    splits: Column = 1,
) -> Work:
    down, across = _grid(problem, of, m)
    tiles = np.ceil(down / cluster_m) * np.ceil(across / cluster_n)
    steps = float(np.ceil(problem.k * problem.dtype.size / 128))
    resident = np.array(device.resident_clusters)[(cluster_m * cluster_n * splits).astype(int) - 1]
    workers, is_sensible = np.maximum(resident, 1), (resident > 0) & (splits <= steps)
    rounds = np.ceil(tiles / workers)
    return Work(m, cluster_m, cluster_n, splits, steps, tiles, workers, rounds, is_sensible)


def million_outputs(of: Columns[Any], work: Work) -> Column:
    """In one tile."""
    return np.minimum(of.tile_m, work.m) * of.tile_weights / 1e6


def is_costly(problem: Problem) -> bool:
    return any(operation.is_costly for operation in problem.operations)


def epilogue_effort(problem: Problem, c: Constants) -> float:
    """For each sum, against a plain store's."""
    return c.costly_epilogue / problem.weights if is_costly(problem) else 1


def other_matrices(problem: Problem, of: Columns[Any], work: Work, each_subtile: float) -> Column:
    """Of those that the epilogue reads or writes beside D, which no multiply hides.

    These figures are read off an H100's times, and are not part of the fit.
    """
    columns = sum(x.cols for o, x in problem.operands.items() if o in BY_ROW - {A, D})
    width = np.where(of.swapped, of.block_n, of.block_n / problem.weights)
    subtiles = np.ceil(width / 64) * np.ceil(of.block_m / 64 / of.consumers)
    rounds = work.rounds + (work.split_tiles > 0)
    return each_subtile * columns / problem.n * subtiles * rounds * np.where(of.swapped, 2.5, 1)


def microseconds(
    problem: Problem, of: Columns[Any], work: Work, slots: Column, rounds: Column, c: Constants
) -> Column:
    """`rounds` is how many tiles' time the busiest block takes."""
    total = _mainloop(problem, of, work, slots, rounds, c) + _overheads(problem, of, work, c)
    return np.where(work.is_sensible, total, np.inf)


class _Lines(NamedTuple):
    """What one operand's part of a slot costs."""

    received: Column  # in lines, to each SM that gets it
    requested: Column  # in lines, to the SM that asks for it
    l2: Column  # for each row
    straddles: Column  # the share of its lines that lie across two of L2's


def _mainloop(
    problem: Problem, of: Columns[Any], work: Work, slots: Column, rounds: Column, c: Constants
) -> Column:
    steps, (down, across) = work.steps, _grid(problem, of, work.m)
    a = _lines(problem.a, work.m, of.tile_m, c)
    b = _lines(problem.b, problem.n, of.tile_weights, c)
    wgmmas = np.ceil(of.block_m / 64)
    multiply = wgmmas * np.maximum(c.wgmma_column * of.block_n, c.wgmma_read * (64 + of.block_n))
    if isinstance(problem.quantisation, BlockScales):
        multiply = _with_block_scales(multiply, of, work)
    elif problem.promotes:  # a lone consumer waits for its own adds
        multiply = multiply * np.where(of.consumers == 1, 1.8, 1.1)
    else:  # read off an H100's times: between its steps, nobody else feeds the tensor cores
        multiply = multiply * np.where((of.consumers == 1) & (of.block_n > 192), 1.06, 1)
    receiving = c.line_into_sm * (a.received + b.received)
    requesting = c.line_request * (a.requested / work.cluster_n + b.requested / work.cluster_m)
    gigabytes = steps * 128e-9  # of one row, over all of K
    dram = _dram_gigabytes(problem, of, work, gigabytes, c)
    dram = dram + gigabytes * _weights(problem) * c.straddling_dram * b.straddles
    block_steps = work.rounds * np.ceil(steps / work.splits) + work.split_steps
    busy = np.minimum(1, c.dram * dram / (block_steps * np.maximum(multiply, receiving)))
    latency = (c.load_latency + c.queueing * busy) / np.maximum(slots - 1, 0.5)
    step = longest(4, multiply, receiving, requesting, latency, c.shortest_step)
    step = step * np.where(work.cluster_m * work.cluster_n > 2, c.wide_cluster_step, 1)
    step = step * (1 + c.doubled_up * of.half_ring * (work.waves > 0.6))
    path = (rounds * np.ceil(steps / work.splits) + work.split_steps) * step

    # Consecutive blocks want the same B. Those of one GPC want the same A too, it seems, if the
    # rows of tiles divide the 16 or so blocks that the GPCs take in one turn.
    reads_of_a = _reads(work, np.ceil(across / work.cluster_n), c.merged_a * (16 % down == 0), a, c)
    reads_of_b = _reads(work, np.ceil(down / work.cluster_m), c.merged_b, b, c)
    l2 = gigabytes * (a.l2 * work.m * reads_of_a + b.l2 * _weights(problem) * reads_of_b)
    energy = (
        c.energy_multiply * down * across * wgmmas * 64 * of.block_n * steps * 128e-12
        + c.energy_shared * down * across * wgmmas * (64 + of.block_n) * gigabytes
        + c.energy_l2 * l2
        + c.energy_dram * dram
    )
    first_slot = c.first_slot * np.maximum(receiving, requesting)
    return first_slot + longest(3, path, c.dram * dram, c.l2 * l2, energy)


def _with_block_scales(multiply: Column, of: Columns[Any], work: Work) -> Column:
    """A step's time. These figures are read off an H100's times, and are not part of the fit."""
    multiply = multiply * np.where(of.swapped, 1.3, 1)  # each column has a scale of its own
    # A consumer waits for its sums and then scales them, which another consumer only partly hides.
    step = np.where(of.consumers == 1, 1.5 * multiply + 0.07, multiply + 0.13)
    return step * np.where(work.cluster_m * work.cluster_n * work.splits > 1, 1, 1.04)


def _grid(problem: Problem, of: Columns[Any], m: Column) -> tuple[Column, Column]:
    return np.ceil(m / of.tile_m), np.ceil(_weights(problem) / of.tile_weights)


def _lines(matrix: Matrix, rows: Column, tile: Column, c: Constants) -> _Lines:
    room, lines = tile, np.minimum(tile, rows * 2)
    alignment, overhangs = np.array(matrix.alignment), matrix.is_column_major & (rows < 64)
    if matrix.is_column_major:
        room = np.ceil(tile / 64) * 64
        lines = room * c.column_major_line
        # Such a tile's lines start wherever its first row does.
        start = np.where(tile < rows, tile * matrix.dtype.size, 128).astype(int)
        alignment = np.gcd(alignment, start)
    straddles = np.interp(alignment, [16, 32, 64, 128], [1, 0.75, 0.5, 0])
    received = lines * (1 + (c.straddling_sm - 1) * straddles)
    requested = received * (1 + c.straddling_request * straddles + c.overhang_request * overhangs)
    l2 = (1 + (c.straddling_l2 - 1) * straddles) * room / tile
    if matrix.is_column_major:
        l2 = np.where(overhangs, c.overhanging_line * room / np.minimum(tile, rows), l2)
    return _Lines(received, requested, l2, straddles)


def _reads(work: Work, readers: Column, merged: Column, lines: _Lines, c: Constants) -> Column:
    """Of one operand from L2. With no cluster, the hardware merges some of neighbours' requests.

    It merges fewer as the SMs drift apart over the waves, and few that straddle two lines.
    """
    is_alone = work.cluster_m * work.cluster_n * work.splits == 1
    fading = 1 + c.straddling_merge * lines.straddles + c.drift * np.maximum(work.rounds - 1, 0)
    return readers / (1 + merged / fading * is_alone * (1 - 1 / readers))


def _dram_gigabytes(
    problem: Problem, of: Columns[Any], work: Work, gigabytes: float, c: Constants
) -> Column:
    m, n = work.m, _weights(problem)
    height, width = work.cluster_m * of.tile_m, work.cluster_n * of.tile_weights
    # A wave covers a patch of the output, as square as it can be.
    area = work.workers * height * width
    short_side = np.minimum(np.minimum(m, n), np.sqrt(area))
    each_wave = short_side + np.minimum(area / short_side, np.maximum(m, n))
    missed = np.maximum(0, 1 - c.l2_megabytes / (1e3 * gigabytes * np.minimum(m, n) + 1e-9))
    again = np.maximum(work.waves * each_wave - (m + n), 0) * missed
    written = np.maximum(0, m * problem.n * problem.d.dtype.size / 1e9 - c.l2_megabytes / 4e3)
    return gigabytes * (m + n + again) + written


def _overheads(problem: Problem, of: Columns[Any], work: Work, c: Constants) -> Column:
    multicast = work.cluster_m * work.cluster_n
    outputs = work.m * problem.n / 1e6
    # Tiles whose edges split a 32-byte sector, or a 128-byte line, of the output write it twice.
    edge = of.tile_weights * problem.d.dtype.size
    split_writes = c.split_sector * (edge % 32 > 0) + c.split_line * (edge % 128 > 0)
    warp_columns = of.block_n * np.ceil(of.block_m / 64 / of.consumers)
    return (
        c.launch
        + split_writes * outputs * 256 / (of.tile_weights + 128) / (1 + work.steps / 8)
        + c.cluster_launch * (multicast > 1)
        + c.wide_cluster_launch * (multicast * work.splits > 2)
        + c.swapped_store * of.swapped * million_outputs(of, work) * np.maximum(work.rounds, 1)
        + c.store_column * warp_columns * epilogue_effort(problem, c)
        - c.half_ring_saving * of.half_ring
    )


def _weights(problem: Problem) -> int:
    return problem.n * problem.weights


def longest(squarings: int, *limits: Column) -> Column:
    """A little more than the largest where several are close, since they never overlap fully."""
    total: Column = 0
    for limit in limits:
        for _ in range(squarings):
            limit = limit * limit
        total = total + limit
    for _ in range(squarings):
        total = np.sqrt(total)
    return total
