"""The cost model's constants, fitted to an H100 by scripts/fit_cost_model.py."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Times are in microseconds. A line is the 128 bytes of one row in one step of K."""

    # One step of K, in one block, takes about the longest of these four.
    wgmma_column: float = 0.00123  # 64 rows by one column
    wgmma_read: float = 0.000631  # or, for a narrow wgmma, each row that it reads
    line_into_sm: float = 0.00128
    load_latency: float = 0.926  # shared among the slots in flight
    shortest_step: float = 0.149
    # The whole GPU's limits, for each GB or TFLOP.
    dram: float = 331.0
    l2: float = 70.8
    l2_megabytes: float = 2.62  # of operands that survive from one wave to the next
    # At the power limit, time is energy.
    energy_multiply: float = 491.0
    energy_shared: float = 7.91
    energy_l2: float = 20.9
    energy_dram: float = 148.0
    # Lines that straddle two of L2's cost this much more.
    straddling_l2: float = 2.36
    straddling_sm: float = 1.05
    column_major_line: float = 0.943
    # Outside the main loop.
    launch: float = 1.98
    cluster_launch: float = 0.44
    shared_sm_saving: float = 0.366
    between_tiles: float = 0.296
    unhidden_store: float = 37.0  # for each million outputs that are not held back
    last_store: float = 22.7  # the same, in a block's last tile
    skinny_store: float = 87.1
    skinny_restart: float = 0.587
    cluster_sum: float = 8.0
    cluster_sum_growth: float = 0.3  # with the size of the tile
    skinny_launch: float = 0.1
    short_tile: float = 0.2
    split_sector: float = 0.5
    split_line: float = 0.05
    reduce_launch: float = 2.68
    lean_saving: float = 1.5  # where the reduction can wait on the GEMM's SMs
    part_megabyte: float = 0.296
    stream_k_l2: float = 0.541  # the share of the cut tiles' loads that miss L2
    crowding: float = 0.296  # of blocks that share an SM, and so load more slowly


FITTED = Constants()
