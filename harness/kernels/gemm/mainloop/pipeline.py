"""The sizes, in bytes, from which each family works out its ring without a compile."""

from typing import Any, NamedTuple

import numpy as np

from harness.kernels.family import Column, Columns
from harness.kernels.gemm.family import Traits
from harness.spec.arithmetic import ceil_div, round_up

STORE_BUFFER, BARRIER = 2048, 8


class Ring(NamedTuple):
    slots: Column  # the kernel's SLOTS
    shared_bytes: Column  # its SHARED_BYTES: the ring, and all else that a block keeps there


def budget(of: Columns[Any]) -> Column:
    return 1024 * np.where(of.half_ring, 113, 227)


def slot_bytes(traits: Traits, of: Columns[Any]) -> Column:
    a_lines = round_up(of.tile_m, 64) if traits.a_column_major else of.tile_m
    b_lines = round_up(of.tile_weights, 64) if traits.b_column_major else of.tile_weights
    if not traits.scale_sharing:
        return 128 * (a_lines + b_lines)
    grain = np.gcd((of.tile_weights // traits.weights).astype(int), traits.scale_sharing)
    return 128 * (a_lines + b_lines) + round_up(4 * (of.tile_m + of.tile_weights // grain), 1024)


def prefetched_bytes(traits: Traits, of: Columns[Any]) -> Column:
    """Of one warp's `Prefetched`."""
    by_row, by_column = traits.vectors
    left = 16 * ceil_div(of.block_m, 64 * of.consumers)
    rows = np.where(of.swapped, of.tile_m, left)
    cols = np.where(of.swapped, left, of.tile_weights // traits.weights)
    return 4 * (np.maximum(by_row * rows, 2) + np.maximum(by_column * cols, 2))


def barrier_bytes(slots: Column) -> Column:
    return (2 * slots + 1) * BARRIER
