// Where a tile lies: stage 07's order, with the height of a group chosen at run time.
#pragma once
#include "kernels/gemm/coord.cuh"
#include "parameters.cuh"

namespace gemm {

struct TileGrid {
  unsigned down;
  unsigned across;
  unsigned group_rows;
  unsigned first;  // the tiles before this belong to earlier launches
  NAMED_MEMBERS(TileGrid, down, across, group_rows, first)

  // In tiles.
  __forceinline__ Coord place(unsigned tile) const {
    tile += first;
    const unsigned group = tile / (group_rows * across), within = tile % (group_rows * across);
    const unsigned rows = smaller(group_rows, down - group * group_rows), col = within / rows;
    return {int(group * group_rows + within % rows), int(group % 2 ? across - 1 - col : col)};
  }
};

}  // namespace gemm
