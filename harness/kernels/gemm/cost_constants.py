"""The cost model's constants, fitted to an H100 by tools/fit_cost_model.py."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Times are in microseconds. A line is the 128 bytes of one row in one step of K."""

    # One step of K, in one block, takes about the longest of these five.
    wgmma_column: float = 0.00125  # 64 rows by one column
    wgmma_read: float = 0.000839  # or, for a narrow wgmma, each row that it reads
    line_into_sm: float = 0.000931
    line_request: float = 0.00053  # a cluster shares these out
    load_latency: float = 0.571  # shared among the slots in flight
    queueing: float = 0.36  # on top of that, when DRAM is the limit
    shortest_step: float = 0.0984
    wide_cluster_step: float = 0.997  # times as long, where four blocks keep in step
    doubled_up: float = 0.0458  # on top, where some SMs may take two blocks with half a ring
    # The whole GPU's limits, for each GB or TFLOP.
    dram: float = 327.0
    l2: float = 126.0
    merged: float = 1.99  # B's requests that a neighbour makes too, for each that is sent
    drift: float = 0.0173  # fewer of those, for each step of K
    l2_megabytes: float = 2.06  # of operands that survive from one wave to the next
    # At the power limit, time is energy.
    energy_multiply: float = 487.0
    energy_shared: float = 4.62
    energy_l2: float = 20.4
    energy_dram: float = 167.0
    # Lines that straddle two of L2's cost this much more.
    straddling_l2: float = 1.48
    straddling_sm: float = 1.16
    straddling_request: float = 1.35  # on top
    straddling_dram: float = 0.0566  # on top
    straddling_merge: float = 5.01  # fewer merged requests
    column_major_line: float = 1.05
    overhanging_line: float = 2.9  # to L2, where a column-major matrix is narrower than a line
    overhang_request: float = 0.436  # on top, to the SM that asks for such a line
    # Outside the main loop.
    first_slot: float = 0.933  # in steps of loading
    launch: float = 2.1
    cluster_launch: float = 0.384
    wide_cluster_launch: float = 0.0193
    half_ring_saving: float = 0.0345
    between_tiles: float = 0.379
    unhidden_store: float = 20.5  # for each million outputs that are not held back
    last_store: float = 36.3  # the same, in a block's last tile
    store_column: float = 0.00205  # a warp stores its subtiles in turn
    costly_epilogue: float = 2.69  # times as long as a plain store
    costly_slices: float = 103.0  # for each million outputs, if too few steps hide them
    skinny_store: float = 42.7
    swapped_store: float = 23.4  # on top, for rows of only 32 bytes
    skinny_restart: float = 2.5
    cluster_sum: float = 0.124
    exchange: float = 50.7  # for each million sums that a block sends
    exchange_column: float = 0.0158
    skinny_launch: float = 0.0905
    short_tile: float = 0.063
    split_sector: float = 0.216
    split_line: float = 0.069
    reduce_launch: float = 1.49
    reduce_after_cluster: float = 0.434
    lean_split: float = 0.0563
    part_megabyte: float = 0.384
    crowding: float = 0.145  # of blocks that share an SM, and so load more slowly


FITTED = Constants()
# In case the fit errs: what is left when only the filling of the SMs counts.
SMS_ONLY = FITTED._replace(
    l2=0, energy_l2=0, energy_dram=0, half_ring_saving=0, short_tile=0, exchange=FITTED.exchange / 2
)
