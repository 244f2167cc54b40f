"""The cost model's constants, fitted to an H100 by scripts/fit_cost_model.py."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Times are in microseconds. A line is the 128 bytes of one row in one step of K."""

    # One step of K, in one block, takes about the longest of these four.
    wgmma_column: float = 0.00118  # 64 rows by one column
    wgmma_read: float = 0.000513  # or, for a narrow wgmma, each row that it reads
    line_into_sm: float = 0.00127
    load_latency: float = 0.829  # shared among the slots in flight
    shortest_step: float = 0.125
    # The whole GPU's limits, for each GB or TFLOP.
    dram: float = 314.0
    l2: float = 45.4
    l2_megabytes: float = 15.5  # of operands that survive from one wave to the next
    # At the power limit, time is energy.
    energy_multiply: float = 748.0
    energy_shared: float = 3.76
    energy_l2: float = 13.4
    energy_dram: float = 181.0
    # Lines that straddle two of L2's cost this much more.
    straddling_l2: float = 3.32
    straddling_sm: float = 1.16
    column_major_line: float = 1.16
    # Outside the main loop.
    launch: float = 2.19
    cluster_launch: float = 0.349
    shared_sm_saving: float = 0.5
    between_tiles: float = 0.441
    unhidden_store: float = 14.7  # for each million outputs that are not held back
    last_store: float = 7.89  # the same, in a block's last tile
    skinny_store: float = 101.0
    skinny_restart: float = 1.17
    cluster_sum: float = 1.73
    reduce_launch: float = 2.22
    part_megabyte: float = 0.252
    stream_k_l2: float = 0.536  # the share of the cut tiles' loads that miss L2
    crowding: float = 0.3  # of blocks that share an SM, and so load more slowly


FITTED = Constants()
