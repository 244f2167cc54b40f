// The scheduler of groups along K: one output after another, each over its own stretch.
#pragma once
#include "kernels/gemm/groups/assignment.cuh"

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
  __forceinline__ Assignment find(unsigned number) const {
    const unsigned each = params.grid.down * params.grid.across;
    const int group = number / each;
    if (group >= params.offsets.groups) return {};
    const int begin = params.offsets.end_of(group - 1);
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
};

}  // namespace gemm
