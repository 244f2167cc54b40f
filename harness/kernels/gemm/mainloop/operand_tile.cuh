// How TMA fills a tile from an operand that is one whole matrix.
#pragma once
#include "kernels/gemm/mainloop/swizzled_tile.cuh"

namespace gemm {

// Each of MULTICAST blocks loads a share of the lines, for all of them.
template <class Operand, int ROWS, int MULTICAST, bool IN_CLUSTER>
struct OperandTile : SwizzledTile<Operand, ROWS> {
  using Base = SwizzledTile<Operand, ROWS>;
  using Base::BLOCK_K, Base::LINES, Base::lines, Base::MN_MAJOR, Base::RUNS;
  static constexpr int SHARE = LINES / MULTICAST;
  static constexpr int BOX_ROWS = MN_MAJOR ? 64 : SHARE, BOX_K = MN_MAJOR ? SHARE : BLOCK_K;
  static_assert(LINES % (8 * MULTICAST) == 0,
                "a block's share is whole swizzle patterns of 8 lines");

  // TMA fills a line beyond the matrix's edge several times slower than it loads one. So those are
  // not asked for at all: whatever the tile holds there only reaches sums that nobody stores.
  struct Source {
    const TensorMap* map;
    int row, runs;  // of this block's share
    int bytes;      // that land in the tile, from all the blocks

    __forceinline__ Source(const OperandMaps& maps, const typename Base::Array&, int first_row,
                           int matrix_rows, const auto&) {
      const int inside = larger(0, smaller(ROWS, matrix_rows - first_row));
      const int skipped = MN_MAJOR ? 0 : share_start();
      map = MN_MAJOR || inside - skipped >= SHARE ? &maps.whole : &maps.edge;
      row = first_row + skipped;
      runs = MN_MAJOR ? ceil_div(inside, 64) : inside > skipped;
      bytes = 128 * (MN_MAJOR ? runs * LINES : inside);
    }

    __forceinline__ void for_each_box(int k, auto visit) const {
#pragma unroll
      for (int run = 0; run < RUNS; ++run)
        // Only a cluster has blocks that are wholly outside, and a test would slow every step.
        if ((run == 0 && !IN_CLUSTER) || run < runs)
          visit(run, MN_MAJOR ? row + 64 * run : k, MN_MAJOR ? k + share_start() : row);
    }

    __forceinline__ void prefetch(int k) const {
      for_each_box(k, [&](int, int x, int y) { ptx::tma_prefetch(*map, x, y); });
    }
  };

  // Only those that exist: the plan leaves a map zero where no box needs it.
  __forceinline__ static void prefetch_maps(const OperandMaps& maps, unsigned matrix_rows) {
    if (MN_MAJOR || matrix_rows >= BOX_ROWS) ptx::prefetch_tensormap(maps.whole);
    if (!MN_MAJOR && matrix_rows % BOX_ROWS) ptx::prefetch_tensormap(maps.edge);
  }

  __forceinline__ static int share_start() {
    return MULTICAST > 1 ? ptx::cluster_rank() * SHARE : 0;
  }

  __forceinline__ void load(const Source& source, int k, ptx::Mbarrier& landed) {
    source.for_each_box(k, [&](int run, int x, int y) {
      if constexpr (MULTICAST > 1)
        ptx::tma_load_multicast(lines[run][share_start()], *source.map, x, y, landed,
                                (1 << MULTICAST) - 1);
      else
        ptx::tma_load(lines[run], *source.map, x, y, landed);
    });
  }
};

}  // namespace gemm
