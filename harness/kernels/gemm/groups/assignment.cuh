// What the schedulers of batched and grouped products hand out.
//
// One whole warp walks a scheduler, after the launch before has ended, since that may have written
// the offsets. `find(number)` gives the tile with that number, and the numbers must rise. A cluster's
// tiles count as one.
#pragma once
#include "kernels/gemm/batch.cuh"
#include "kernels/gemm/scheduler/tile_grid.cuh"

namespace gemm {

template <int RANK>
struct alignas(16) Assignment {
  int steps;           // of K, at least 1; or 0 for a number past the last tile
  int end_row;         // the rows of A and D from here on are not this tile's
  Coord corner;        // the first output of the cluster, and then of one block
  int k_begin, k_end;  // in elements: a stretch of K, or whole steps that cover all of it
  BatchIndex<RANK> index;
};

// Each group's end. Whatever they hold, no group reaches outside [0, length].
struct Offsets {
  const int* ends;
  int64_t stride;
  int groups, length;
  NAMED_MEMBERS(Offsets, ends, stride, groups, length)

  __forceinline__ int end_of(int group) const {
    return group >= groups ? 0 : larger(0, smaller(ends[group * stride], length));
  }
};

// The outputs of a cluster's tile, and the depth of a step.
struct Extents {
  int m, n, k;
};

}  // namespace gemm
