// The scheduler of groups along M. The warp holds a window of the offsets in its registers, and
// numbers their tiles with two prefix scans, so a tile is found with no launch to prepare for it.
#pragma once
#include "kernels/gemm/groups/assignment.cuh"
#include "ptx/warp.cuh"

namespace gemm {

// A group's rows are shared evenly among the fewest tiles, in multiples of GRAIN.
template <Extents TILE, int GRAIN>
class AlongM {
  static constexpr int PER_LANE = 4, WINDOW = 32 * PER_LANE;

 public:
  using Assignment = gemm::Assignment<1>;
  struct Params {
    Offsets offsets;
    unsigned across, group_rows;  // as in a TileGrid
    int steps;
    int zeroes_the_rest;  // the rows after the last group
    NAMED_MEMBERS(Params, offsets, across, group_rows, steps, zeroes_the_rest)
  };

  __forceinline__ AlongM(const Params& params) : params(params) { load_window(0, 0); }

  __forceinline__ Assignment find(unsigned number) {
    const int wanted = number / params.across;  // among all the rows of tiles
    unsigned holders;
    while (!(holders = __ballot_sync(~0u, wanted < tiles_after))) {
      if ((first_group += WINDOW) >= params.offsets.groups) return {};
      load_window(last_end(), __shfl_sync(~0u, tiles_after, 31));
    }
    // Each lane looks among its own groups, and the first that reaches far enough is right.
    int own = PER_LANE - 1, begin = 0, end = 0, before = 0;
    for (int i = PER_LANE - 1, after = tiles_after; i >= 0; after -= tiles_of(i--))
      if (wanted < after) own = i, begin = ends[i], end = ends[i + 1], before = after - tiles_of(i);
    const int holder = __ffs(holders) - 1;
    const auto of_holder = [&](int value) { return __shfl_sync(~0u, value, holder); };
    own = of_holder(own), begin = of_holder(begin), end = of_holder(end),
    before = of_holder(before);

    const unsigned down = ceil_div(end - begin, TILE.m);
    const TileGrid grid{down, params.across, params.group_rows, 0};
    const Coord place = grid.place(number - before * params.across);
    const int height =
        GRAIN == TILE.m ? TILE.m : ceil_div<unsigned>(end - begin, down * GRAIN) * GRAIN;
    const int row = begin + place.row * height;
    return {params.steps,
            smaller(end, row + height),
            {row, place.col * TILE.n},
            0,
            params.steps * TILE.k,
            {first_group + holder * PER_LANE + own}};
  }

  // Once `find` has run out of tiles, and so has seen the last group.
  __forceinline__ void finish(const auto& d) const {
    const int rest = last_end();
    if (!params.zeroes_the_rest) return;
    const float zeros[4] = {};
#pragma unroll 1
    for (int row = rest + blockIdx.x; row < d.m; row += gridDim.x) {
#pragma unroll 1
      for (int col = 4 * ptx::lane(); col < d.n; col += 128) d.template write<4>(row, col, zeros);
    }
  }

 private:
  __forceinline__ int tiles_of(int i) const {
    return ceil_div<unsigned>(ends[i + 1] - ends[i], TILE.m);
  }
  __forceinline__ int last_end() const { return __shfl_sync(~0u, ends[PER_LANE], 31); }

  // A group starts at the greatest offset before its own, so one that falls leaves it empty.
  __forceinline__ void load_window(int start, int tiles_before) {
    int greatest = start, tiles = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
      ends[i + 1] = params.offsets.end_of(first_group + ptx::lane() * PER_LANE + i);
      greatest = larger(greatest, ends[i + 1]);
    }
    greatest =
        __shfl_up_sync(~0u, ptx::scan(greatest, [](int x, int y) { return larger(x, y); }), 1);
    ends[0] = ptx::lane() ? greatest : start;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
      ends[i + 1] = larger(ends[i], ends[i + 1]);
      tiles += tiles_of(i);
    }
    tiles_after = tiles_before + ptx::scan(tiles, [](int x, int y) { return x + y; });
  }

  const Params& params;
  int first_group = 0;     // of the window
  int ends[PER_LANE + 1];  // of the group before this lane's, and of each of those
  int tiles_after;         // the rows of tiles, up to the end of this lane's groups
};

}  // namespace gemm
