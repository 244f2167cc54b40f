// The tiles that one worker takes, in an order that keeps the operands in L2.
//
// Tiles are numbered down a group of GROUP_ROWS rows, then across, so the tiles in flight at one
// time form a near-square and share their operands. Every other group runs right to left, and so
// starts on the columns of B that the last one left in the cache.
#pragma once
#include "base.cuh"

struct Corner {
  int row, col;
};

template <int TILE_M, int TILE_N, int GROUP_ROWS>
class TileOrder {
 public:
  __forceinline__ TileOrder(int m, int n, int worker, int workers)
      : down(ceil_div(m, TILE_M)), across(ceil_div(n, TILE_N)), tile(worker), stride(workers) {}

  __forceinline__ bool next(Corner& corner) {
    if (finished()) return false;
    const unsigned group = tile / (GROUP_ROWS * across), within = tile % (GROUP_ROWS * across);
    const unsigned rows = smaller<unsigned>(GROUP_ROWS, down - group * GROUP_ROWS);
    const unsigned col = group % 2 ? across - 1 - within / rows : within / rows;
    corner = {int(group * GROUP_ROWS + within % rows) * TILE_M, int(col) * TILE_N};
    tile += stride;
    return true;
  }

  __forceinline__ bool finished() const { return tile >= down * across; }

 private:
  unsigned down, across, tile, stride;
};
