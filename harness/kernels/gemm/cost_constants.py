"""The cost model's constants for an H100. tools/fit_cost_model.py fits them again.

Those that do not concern DRAM, L2's rate or the launch rest on an H200's times too.
"""

from typing import NamedTuple


class Constants(NamedTuple):
    """Times are in microseconds. A line is the 128 bytes of one row in one step of K."""

    # One step of K, in one block, takes about the longest of these five.
    wgmma_column: float = 0.00126  # 64 rows by one column
    wgmma_read: float = 0.000796  # or, for a narrow wgmma, each row that it reads
    line_into_sm: float = 0.000893
    line_request: float = 0.000446  # a cluster shares these out
    load_latency: float = 0.67  # shared among the slots in flight
    queueing: float = 0.244  # on top of that, when DRAM is the limit
    shortest_step: float = 0.101
    wide_cluster_step: float = 0.986  # times as long, where four blocks keep in step
    doubled_up: float = 0.0593  # on top, where some SMs may take two blocks with half a ring
    # The whole GPU's limits, for each GB or TFLOP.
    dram: float = 323.0
    l2: float = 129.0
    merged_b: float = 2.51  # B's requests that a neighbour makes too, for each that is sent
    merged_a: float = 0.419  # the same, of A
    drift: float = 0.274  # fewer of those, for each wave
    l2_megabytes: float = 2.38  # of operands that survive from one wave to the next
    # At the power limit, time is energy.
    energy_multiply: float = 487.0
    energy_shared: float = 4.62
    energy_l2: float = 20.4
    energy_dram: float = 167.0
    # Lines that straddle two of L2's cost this much more.
    straddling_l2: float = 1.5
    straddling_sm: float = 1.27
    straddling_request: float = 1.48  # on top
    straddling_dram: float = 0.0703  # on top
    straddling_merge: float = 6.43  # fewer merged requests
    column_major_line: float = 1.07
    overhanging_line: float = 4.51  # to L2, where a column-major matrix is narrower than a line
    overhang_request: float = 0.464  # on top, to the SM that asks for such a line
    # Outside the main loop.
    first_slot: float = 0.982  # in steps of loading
    launch: float = 2.17
    cluster_launch: float = 0.135
    wide_cluster_launch: float = 0.0512
    half_ring_saving: float = 0.0558
    between_tiles: float = 0.408
    unhidden_store: float = 19.3  # for each million outputs that are not held back
    last_store: float = 36.0  # the same, in a block's last tile
    store_column: float = 0.00196  # a warp stores its subtiles in turn
    costly_epilogue: float = 2.09  # times as long as a plain store
    costly_slices: float = 84.6  # for each million outputs, if too few steps hide them
    skinny_store: float = 43.4
    swapped_store: float = 23.7  # on top, for rows of only 32 bytes
    skinny_restart: float = 1.61
    cluster_sum: float = 0.0982
    exchange: float = 80.6  # for each million sums that a block sends
    exchange_column: float = 0.0137
    skinny_launch: float = 0.0603
    short_tile: float = 0.0729
    split_sector: float = 0.31
    split_line: float = 0.0655
    reduce_launch: float = 2.25
    reduce_after_cluster: float = 0.442
    lean_split: float = 0.08
    part_megabyte: float = 0.312
    crowding: float = 0.191  # of blocks that share an SM, and so load more slowly


FITTED = Constants()
# In case the fit errs: what is left when only the filling of the SMs counts.
SMS_ONLY = FITTED._replace(
    l2=0, energy_l2=0, energy_dram=0, half_ring_saving=0, short_tile=0, exchange=FITTED.exchange / 2
)
