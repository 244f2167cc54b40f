"""The cost model's constants, fitted to an H100 by tools/fit_cost_model.py."""

from typing import NamedTuple


class Constants(NamedTuple):
    """Times are in microseconds. A line is the 128 bytes of one row in one step of K."""

    # One step of K, in one block, takes about the longest of these five.
    wgmma_column: float = 0.00125  # 64 rows by one column
    wgmma_read: float = 0.000787  # or, for a narrow wgmma, each row that it reads
    line_into_sm: float = 0.000757
    line_request: float = 0.000365  # a cluster shares these out
    load_latency: float = 0.671  # shared among the slots in flight
    queueing: float = 0.23  # on top of that, when DRAM is the limit
    shortest_step: float = 0.102
    wide_cluster_step: float = 0.977  # times as long, where four blocks keep in step
    doubled_up: float = 0.065  # on top, where some SMs may take two blocks with half a ring
    # The whole GPU's limits, for each GB or TFLOP.
    dram: float = 317.0
    l2: float = 108.0
    merged: float = 4.26  # B's requests that a neighbour makes too, for each that is sent
    drift: float = 0.0152  # fewer of those, for each step of K
    l2_megabytes: float = 2.81  # of operands that survive from one wave to the next
    # At the power limit, time is energy.
    energy_multiply: float = 488.0
    energy_shared: float = 4.62
    energy_l2: float = 20.4
    energy_dram: float = 167.0
    # Lines that straddle two of L2's cost this much more.
    straddling_l2: float = 1.53
    straddling_sm: float = 1.36
    straddling_request: float = 1.7  # on top
    straddling_dram: float = 0.0611  # on top
    straddling_merge: float = 9.73  # fewer merged requests
    column_major_line: float = 1.22
    overhanging_line: float = 4.89  # to L2, where a column-major matrix is narrower than a line
    overhang_request: float = 0.383  # on top, to the SM that asks for such a line
    # Outside the main loop.
    first_slot: float = 0.886  # in steps of loading
    launch: float = 2.22
    cluster_launch: float = 0.0917
    wide_cluster_launch: float = 0.0769
    half_ring_saving: float = 0.063
    between_tiles: float = 0.481
    unhidden_store: float = 18.6  # for each million outputs that are not held back
    last_store: float = 31.9  # the same, in a block's last tile
    store_column: float = 0.00212  # a warp stores its subtiles in turn
    costly_epilogue: float = 2.08  # times as long as a plain store
    costly_slices: float = 88.7  # for each million outputs, if too few steps hide them
    skinny_store: float = 43.9
    swapped_store: float = 24.2  # on top, for rows of only 32 bytes
    skinny_restart: float = 1.6
    cluster_sum: float = 0.0895
    exchange: float = 89.5  # for each million sums that a block sends
    exchange_column: float = 0.0136
    skinny_launch: float = 0.0704
    short_tile: float = 0.0755
    split_sector: float = 0.334
    split_line: float = 0.067
    reduce_launch: float = 2.39
    reduce_after_cluster: float = 0.513
    lean_split: float = 0.0803
    part_megabyte: float = 0.302
    crowding: float = 0.225  # of blocks that share an SM, and so load more slowly


FITTED = Constants()
# In case the fit errs: what is left when only the filling of the SMs counts.
SMS_ONLY = FITTED._replace(
    l2=0, energy_l2=0, energy_dram=0, half_ring_saving=0, short_tile=0, exchange=FITTED.exchange / 2
)
