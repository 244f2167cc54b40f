// How TMA fills a tile whose rows may start and stop anywhere, in one of several matrices: in small
// boxes, of which it loads only those that hold a row of the product.
#pragma once
#include "kernels/gemm/batch.cuh"
#include "kernels/gemm/mainloop/operand_tile.cuh"

namespace gemm {

// One matrix of a batch.
template <int RANK_>
struct InBatch {
  static constexpr int RANK = RANK_;
  unsigned axes;  // a bit for each along which the operand is not broadcast
  NAMED_MEMBERS(InBatch, axes)

  __forceinline__ int coordinate(const auto& assignment, int axis) const {
    if constexpr (RANK > 0) return axes >> axis & 1 ? assignment.index.of[axis] : 0;
    return 0;
  }
  __forceinline__ static int first_k(const auto&, int) { return 0; }
};

// One stretch of K. What lies beyond it must read as zero in both operands, since 0 times NaN is
// NaN. So the map has one more axis, with K's stride, that slides k = 0 to the start of the stretch.
// The last step ends with the stretch, and the first starts at a negative k, which TMA fills.
struct InStretch {
  static constexpr int RANK = 1;

  __forceinline__ int coordinate(const auto& assignment, int) const { return assignment.k_begin; }
  __forceinline__ static int first_k(const auto& assignment, int block_k) {
    return assignment.k_end - assignment.k_begin - assignment.steps * block_k;
  }
};

// A box has at most MOST_ROWS.
template <class Operand, class Place, int MOST_ROWS>
struct Boxed : Operand {};

// The MULTICAST blocks take the boxes in turn.
template <class Operand, class Place, int MOST_ROWS, int ROWS, int MULTICAST, bool IN_CLUSTER>
struct OperandTile<Boxed<Operand, Place, MOST_ROWS>, ROWS, MULTICAST, IN_CLUSTER>
    : SwizzledTile<Operand, ROWS> {
  using Base = SwizzledTile<Operand, ROWS>;
  using Base::BLOCK_K, Base::MN_MAJOR;
  using Array = Place;
  static constexpr int RANK = Place::RANK, SHARE = ROWS / MULTICAST;
  static constexpr int BOX_ROWS = MN_MAJOR             ? 64
                                  : SHARE <= MOST_ROWS ? SHARE
                                                       : smaller(MOST_ROWS, SHARE & -SHARE);
  static constexpr int BOX_K = BLOCK_K, BOXES = ceil_div(ROWS, BOX_ROWS);
  static_assert(BOX_ROWS % 8 == 0, "a box is whole swizzle patterns of 8 lines");

  struct Source {
    const TensorMap* map;
    int row, first_k, bytes;
    int outer[larger(RANK, 1)];

    __forceinline__ Source(const OperandMaps& maps, const Array& place, int first_row, int end_row,
                           const auto& assignment)
        : map(&maps.whole), row(first_row), first_k(Place::first_k(assignment, BLOCK_K)) {
      bytes = ceil_div(larger(0, smaller(ROWS, end_row - first_row)), BOX_ROWS) * BOX_ROWS * 128;
#pragma unroll
      for (int axis = 0; axis < RANK; ++axis) outer[axis] = place.coordinate(assignment, axis);
    }

    // This block's: the rows before each in the tile, and its coordinates.
    __forceinline__ void for_each_box(int k, auto visit) const {
      k += first_k;
#pragma unroll
      for (int box = 0; box < BOXES; box += MULTICAST) {
        const int skipped = (box + (MULTICAST > 1 ? ptx::cluster_rank() : 0)) * BOX_ROWS;
        if (skipped * 128 >= bytes) break;
        int at[2 + RANK] = {MN_MAJOR ? row + skipped : k, MN_MAJOR ? k : row + skipped};
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) at[2 + axis] = outer[axis];
        visit(skipped, at);
      }
    }
  };

  __forceinline__ static void prefetch_maps(const OperandMaps& maps, unsigned) {
    ptx::prefetch_tensormap(maps.whole);
  }

  __forceinline__ void load(const Source& source, int k, ptx::Mbarrier& landed) {
    source.for_each_box(k, [&](int skipped, const auto& at) {
      if constexpr (MULTICAST > 1)
        ptx::tma_load_multicast(this->line(skipped), *source.map, at, landed, (1 << MULTICAST) - 1);
      else
        ptx::tma_load(this->line(skipped), *source.map, at, landed);
    });
  }
};

}  // namespace gemm
