// The scheduler of a batch: one matrix after another.
#pragma once
#include "kernels/gemm/groups/assignment.cuh"

namespace gemm {

template <Extents TILE, int RANK>
class Batches {
 public:
  using Assignment = gemm::Assignment<RANK>;
  struct Params {
    TileGrid grid;
    unsigned tiles;  // in all
    int m, steps;
    BatchIndex<RANK> sizes;
    NAMED_MEMBERS(Params, grid, tiles, m, steps, sizes)
  };

  __forceinline__ Batches(const Params& params) : params(params) {}

  __forceinline__ Assignment find(unsigned number) const {
    if (number >= params.tiles) return {};
    const unsigned each = params.grid.down * params.grid.across;
    const Coord place = params.grid.place(number % each);
    return {params.steps,
            params.m,
            {place.row * TILE.m, place.col * TILE.n},
            0,
            params.steps * TILE.k,
            batch_index(number / each, params.sizes)};
  }

  __forceinline__ void finish(const auto&) const {}

 private:
  const Params& params;
};

}  // namespace gemm
