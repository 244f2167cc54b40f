// The scheduler of groups along K: one output after another, each over its own stretch.
#pragma once
#include "kernels/gemm/groups/assignment.cuh"
#include "ptx/warp.cuh"

namespace gemm {

template <Extents TILE>
class AlongK {
 public:
  using Assignment = gemm::Assignment<1>;
  struct Params {
    Offsets offsets;
    TileGrid grid;
    int m;
    NAMED_MEMBERS(Params, offsets, grid, m)
  };

  __forceinline__ AlongK(const Params& params) : params(params) {}

  // An empty group takes one step of zeros, so that its output needs no path of its own.
  __forceinline__ Assignment find(unsigned number) {
    const unsigned each = params.grid.down * params.grid.across;
    const int group = number / each;
    if (group >= params.offsets.groups) return {};
    // It starts at the greatest offset before its own, as along M.
    for (int earlier = seen + ptx::lane(); earlier < group; earlier += 32)
      begin = larger(begin, params.offsets.end_of(earlier));
    begin = __shfl_sync(~0u, ptx::scan(begin, [](int x, int y) { return larger(x, y); }), 31);
    seen = group;
    const int end = larger(begin, params.offsets.end_of(group));
    const Coord place = params.grid.place(number % each);
    return {larger(1, ceil_div(end - begin, TILE.k)),
            params.m,
            {place.row * TILE.m, place.col * TILE.n},
            begin,
            end,
            {group}};
  }

  __forceinline__ void finish(const auto&) const {}

 private:
  const Params& params;
  int seen = 0, begin = 0;  // the last tile's group, and its start
};

}  // namespace gemm
