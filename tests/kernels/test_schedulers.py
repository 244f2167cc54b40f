"""The production kernel's schedulers, compiled for the host and fed by the real `partition`."""

import random
from collections import defaultdict
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import pytest
from host import host_library, pointer

from harness.kernels.gemm.scheduler.partition import (
    DATA_PARALLEL,
    LONGEST_LAUNCH,
    SPLIT_K,
    into_launches,
    partition,
)
from harness.stage import KERNELS

WHOLE = -1
SOURCE = f"""
#include "kernels/gemm/scheduler/split_k.cuh"
using namespace gemm;
static_assert(WHOLE == {WHOLE});
#define SCHEDULER(NUMBER, Scheduler) \\
  extern "C" int walk_##NUMBER(const Partition* shares, int worker, Work* out, int room) {{ \\
    const TileGrid grid{{}}; \\
    Scheduler scheduler({{*shares, grid}}, worker); \\
    int count = 0; \\
    while (count < room && scheduler.next(out[count])) ++count; \\
    return count; \\
  }} \\
  extern "C" void parts_##NUMBER(const Partition* shares, int index, Partials* out) {{ \\
    *out = Scheduler::partials_of({{*shares, {{}}}}, index); \\
  }}
SCHEDULER({DATA_PARALLEL}, DataParallel)
SCHEDULER({SPLIT_K}, SplitK)
extern "C" void place(const TileGrid* grid, int tiles, Coord* out) {{
  for (int tile = 0; tile < tiles; ++tile) out[tile] = grid->place(tile);
}}
"""


class Work(NamedTuple):
    tile: int
    k_begin: int
    k_end: int
    part: int


@pytest.fixture(scope="module")
def library():
    return host_library(SOURCE, KERNELS.parent)


def struct(members):
    return np.array(members, np.int32)


def sizes(*, full_waves):
    """Tiles, steps and the most workers, with the last wave full or not."""
    rng = random.Random(0)
    edges = product((1, 2, 65, 66, 67, 131, 132, 133, 264), (1, 3, 4, 5, 64, 4097), (1, 66, 132))
    drawn = [(rng.randint(1, 400), rng.randint(1, 300), rng.randint(1, 132)) for _ in range(150)]
    return [size for size in (*edges, *drawn) if (size[0] % size[2] == 0) == full_waves]


def work_by_worker(library, schedule, shared_out):
    members, out = struct(shared_out), np.empty((shared_out.tiles + 2, 4), np.int32)
    shares = []
    for worker in range(shared_out.workers):
        count = library[f"walk_{schedule}"](pointer(members), worker, pointer(out), len(out))
        shares.append([Work(*work) for work in out[:count].tolist()])
    return shares


def work_by_tile(library, schedule, shared_out):
    """Each tile's work, in the order of K."""
    tiles = defaultdict(list)
    for work in sorted(w for share in work_by_worker(library, schedule, shared_out) for w in share):
        tiles[work.tile].append(work)
    return tiles


EVERY_CASE = pytest.mark.parametrize(
    ("schedule", "full_waves"),
    [
        (DATA_PARALLEL, False),
        (DATA_PARALLEL, True),
        (SPLIT_K, False),
        (SPLIT_K, True),
    ],
)
CUTTING = pytest.mark.parametrize("schedule", [SPLIT_K])


@EVERY_CASE
def test_every_step_of_every_tile_is_taken_exactly_once(library, schedule, full_waves):
    for size in sizes(full_waves=full_waves):
        shared_out = partition(*size, schedule)
        tiles = work_by_tile(library, schedule, shared_out)
        assert list(tiles) == list(range(size[0])), shared_out
        for tile, works in tiles.items():
            assert (works[0].k_begin, works[-1].k_end) == (0, size[1]), shared_out
            assert all(one.k_end == two.k_begin for one, two in pairwise(works)), shared_out
            assert all(work.k_begin < work.k_end for work in works), shared_out
            if tile < shared_out.whole_tiles:
                assert [work.part for work in works] == [WHOLE], shared_out


@EVERY_CASE
def test_the_workers_fit_and_each_has_work(library, schedule, full_waves):
    for size in sizes(full_waves=full_waves):
        shared_out = partition(*size, schedule)
        assert 1 <= shared_out.workers <= size[2], shared_out
        assert all(work_by_worker(library, schedule, shared_out)), shared_out


@CUTTING
def test_parts_are_distinct_and_inside_the_workspace(library, schedule):
    for size in sizes(full_waves=False):
        shared_out = partition(*size, schedule)
        tiles = work_by_tile(library, schedule, shared_out)
        parts = [
            work.part for tile in range(shared_out.whole_tiles, size[0]) for work in tiles[tile]
        ]
        assert len(set(parts)) == len(parts), shared_out
        assert 0 <= min(parts) <= max(parts) < shared_out.partials, shared_out


@CUTTING
def test_parts_of_names_a_tiles_parts_in_the_order_of_k(library, schedule):
    for size in sizes(full_waves=False):
        shared_out = partition(*size, schedule)
        tiles = work_by_tile(library, schedule, shared_out)
        members, out = struct(shared_out), np.empty(3, np.int32)
        assert shared_out.split_tiles > 0
        for index in range(shared_out.split_tiles):
            library[f"parts_{schedule}"](pointer(members), index, pointer(out))
            first, stride, count = out.tolist()
            written = [work.part for work in tiles[shared_out.whole_tiles + index]]
            assert [first + i * stride for i in range(count)] == written, shared_out


def places(library, down, across, group_rows, first=0):
    members, out = (
        struct((down, across, group_rows, first)),
        np.empty((down * across - first, 2), np.int32),
    )
    library.place(pointer(members), len(out), pointer(out))
    return [tuple(place) for place in out.tolist()]


def test_the_grid_places_every_tile_once(library):
    rng = random.Random(0)
    drawn = [(rng.randint(1, 60), rng.randint(1, 60), rng.randint(1, 20)) for _ in range(100)]
    for down, across, group_rows in (*product((1, 2, 7, 8, 9), repeat=3), *drawn):
        placed = sorted(places(library, down, across, group_rows))
        assert placed == list(product(range(down), range(across))), (down, across, group_rows)


def test_a_group_is_walked_down_then_across_and_the_next_one_backwards(library):
    assert places(library, 3, 2, 2) == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 1), (2, 0)]


def test_a_later_launch_goes_on_where_the_last_one_stopped(library):
    assert places(library, 7, 5, 3, first=11) == places(library, 7, 5, 3)[11:]


@pytest.mark.parametrize("schedule", [DATA_PARALLEL, SPLIT_K])
def test_launches_are_short_and_share_out_the_same_work(schedule):
    rng = random.Random(schedule)
    for _ in range(500):
        tiles, steps = rng.randint(1, 9000), round(5000 ** rng.random())
        whole = partition(tiles, steps, rng.choice([6, 66, 132]), schedule)
        *earlier, last = runs = into_launches(whole)
        assert sum(run.tiles for run in runs) == tiles
        assert all(run.split_tiles == run.tiles % run.workers == 0 for run in earlier)
        assert last._replace(tiles=0, whole_tiles=0) == whole._replace(tiles=0, whole_tiles=0)
        assert last.split_tiles == whole.split_tiles
        assert last.tiles > 0 <= last.whole_tiles
        assert all((run.tiles - 1) // run.workers * steps < LONGEST_LAUNCH for run in runs)
