"""The cost model's constants, fitted to an H100 by scripts/fit_cost_model.py."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Times are in microseconds. A line is the 128 bytes of one row in one step of K."""

    # One step of K, in one block, takes about the longest of these four.
    wgmma_column: float = 0.00124  # 64 rows by one column
    wgmma_read: float = 0.000644  # or, for a narrow wgmma, each row that it reads
    line_into_sm: float = 0.00132
    load_latency: float = 0.908  # shared among the slots in flight
    shortest_step: float = 0.149
    # The whole GPU's limits, for each GB or TFLOP.
    dram: float = 334.0
    l2: float = 73.3
    l2_megabytes: float = 2.18  # of operands that survive from one wave to the next
    # At the power limit, time is energy.
    energy_multiply: float = 489.0
    energy_shared: float = 4.62
    energy_l2: float = 20.4
    energy_dram: float = 167.0
    # Lines that straddle two of L2's cost this much more.
    straddling_l2: float = 2.29
    straddling_sm: float = 0.993
    column_major_line: float = 0.967
    # Outside the main loop.
    launch: float = 1.87
    cluster_launch: float = 0.562
    shared_sm_saving: float = 0.361
    between_tiles: float = 0.27
    unhidden_store: float = 27.1  # for each million outputs that are not held back
    last_store: float = 19.1  # the same, in a block's last tile
    skinny_store: float = 84.1
    skinny_restart: float = 0.515
    cluster_sum: float = 6.51
    cluster_sum_growth: float = 0.196  # with the size of the tile
    skinny_launch: float = 0.0103
    short_tile: float = 0.117
    split_sector: float = 0.449
    split_line: float = 0.074
    reduce_launch: float = 2.28
    part_megabyte: float = 0.353
    stream_k_l2: float = 0.52  # the share of the cut tiles' loads that miss L2
    crowding: float = 0.291  # of blocks that share an SM, and so load more slowly


FITTED = Constants()
