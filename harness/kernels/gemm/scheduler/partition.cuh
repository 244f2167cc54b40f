// The parameters of the static schedulers, which know all their work before the launch.
#pragma once
#include "kernels/gemm/scheduler/tile_grid.cuh"

namespace gemm {

// The first `whole_tiles` are dealt out in turn. The rest are split along K. See partition.py.
struct Partition {
  int tiles;
  int steps;  // of K, in a tile
  int workers;
  int whole_tiles;
  int steps_per_split;
  NAMED_MEMBERS(Partition, tiles, steps, workers, whole_tiles, steps_per_split)
};

struct StaticSchedule {
  const Partition& partition;
  const TileGrid& grid;
};

}  // namespace gemm
