// What a mainloop needs whose A and B go from TMA straight to wgmma: its parameters, a slot of the
// ring, and one step's multiply. A mainloop adds how the steps are summed.
#pragma once
#include "kernels/gemm/coord.cuh"
#include "kernels/gemm/mainloop/operand_tile.cuh"

namespace gemm {

// The entry's parameters that hold the tensor maps, which operands.py fills. Only a gated product
// has an `up`.
#define OPERAND_MAPS                                                                 \
  const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap a_edge,     \
      const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap b_edge, \
      const __grid_constant__ TensorMap up, const __grid_constant__ TensorMap up_edge

// In place of an `Assignment`, where a call has one product.
struct OnlyProduct {};

// `Scales` is one more member of the `Arrays`, for a mainloop that has them.
struct NoScales {};
template <class Tile_, class A, class B, class Scales = NoScales>
struct Operands {
  using Tile = Tile_;
  using Cluster = typename Tile::Cluster;
  using TileA = OperandTile<A, Tile::M, Cluster::N, (Cluster::BLOCKS > 1)>;
  using TileB = OperandTile<B, Tile::N, Cluster::M, (Cluster::BLOCKS > 1)>;
  static constexpr bool SWAPPED = Tile::SWAPPED, GATED = Tile::WEIGHTS == 2;
  static constexpr bool INTERLEAVED = Tile::INTERLEAVED;
  static constexpr int BLOCK_K = TileA::BLOCK_K;
  // With more boxes to keep track of, the producer spills unless it gets more than the fewest
  // registers.
  static constexpr bool BUSY_PRODUCER = GATED || (A::MN_MAJOR && (SWAPPED || Tile::BLOCK_M > 128));
  static_assert(TileB::BLOCK_K == BLOCK_K, "wgmma takes operands of one width");
  static_assert(!GATED || !B::MN_MAJOR || Tile::N % 64 == 0,
                "the up weights must follow the gate's with no gap");
  static_assert(!GATED || !SWAPPED, "a gated tile of plain weights is not swapped");

  // Threads that load with cp.async. wgmma may read what they wrote only after a proxy fence.
  static constexpr int COPY_THREADS = TileA::COPY_THREADS + TileB::COPY_THREADS;
  static constexpr bool GATHERS = COPY_THREADS > 0;

  struct Arrays {
    typename TileA::Array a;
    typename TileB::Array b;
    Scales scales;
    NAMED_MEMBERS(Arrays, a, b, scales)
  };
  struct Params {
    OperandMaps a, b, up;
    const Arrays& arrays;
  };

  // It asks for no tile, so the maps are on their way while the first one is worked out.
  __forceinline__ static void prefetch_maps(const Params& params, int m, int n) {
    TileB::prefetch_maps(params.b, n);
    if (GATED && !INTERLEAVED) TileB::prefetch_maps(params.up, n);
    TileA::prefetch_maps(params.a, m);
  }

  // Where one tile's operands come from.
  struct Sources {
    typename TileA::Source a;
    typename TileB::Source b, up;

    template <class Product = OnlyProduct>
    __forceinline__ Sources(const Params& params, Coord corner, int m, int n,
                            const Product& product = {})
        : a(params.a, params.arrays.a, corner.row, m, product),
          b(params.b, params.arrays.b, corner.col << INTERLEAVED, n << INTERLEAVED, product),
          up(INTERLEAVED ? params.b : params.up, params.arrays.b,
             INTERLEAVED ? 2 * corner.col + Tile::N : corner.col, n << INTERLEAVED, product) {}

    __forceinline__ int bytes() const {
      return a.bytes + (INTERLEAVED ? b.bytes + up.bytes : Tile::WEIGHTS * b.bytes);
    }

    __forceinline__ void prefetch_maps() const {
      if (a.runs) ptx::prefetch_tensormap(*a.map);
      if (b.runs) ptx::prefetch_tensormap(*b.map);
    }
    __forceinline__ void prefetch_a(int step) const { a.prefetch(step * BLOCK_K); }
    __forceinline__ void prefetch_b(int step) const {
      b.prefetch(step * BLOCK_K);
      if (GATED) up.prefetch(step * BLOCK_K);
    }
  };

  // A consumer's view of a slot: where wgmma finds A and B.
  struct SlotView {
    ptx::OperandDescriptor a, b;

    __forceinline__ SlotView advanced(int bytes) const {
      return {a.advanced(bytes), b.advanced(bytes)};
    }

    // Starts sums += (64 rows of the left operand, from `row`) times the right one. If `first`, the
    // sums start from zero. Fewer sums than the tile has take the right one's rows from `col`.
    template <int SUMS>
    __forceinline__ void multiply(float (&sums)[SUMS], int row, bool first, int col = 0) const {
      using OfA = typename A::Element;
      using OfB = typename B::Element;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto of_a = a.advanced((SWAPPED ? col : row) * 128 + i * TileA::BYTES_PER_WGMMA);
        const auto of_b = b.advanced((SWAPPED ? row : col) * 128 + i * TileB::BYTES_PER_WGMMA);
        if constexpr (SWAPPED)
          ptx::wgmma<OfB, OfA, B::MN_MAJOR, A::MN_MAJOR>(sums, of_b, of_a, !first || i);
        else
          ptx::wgmma<OfA, OfB, A::MN_MAJOR, B::MN_MAJOR>(sums, of_a, of_b, !first || i);
      }
    }
  };

  // With BLOCK_M under 64, wgmma reads on past A into whatever follows. That only spoils rows of
  // the accumulators that nobody stores.
  struct Slot {
    TileA a;
    TileB b[Tile::WEIGHTS];

    __forceinline__ void load(const Sources& sources, int k, ptx::Mbarrier& landed) {
      b[0].load(sources.b, k, landed);
      if constexpr (GATED) b[1].load(sources.up, k, landed);
      a.load(sources.a, k, landed);
    }

    // For a consumer whose rows of the left operand start at `row`.
    __forceinline__ SlotView view(int row) const {
      return {a.descriptor(SWAPPED ? 0 : row), b[0].descriptor(SWAPPED ? row : 0)};
    }
  };

  // One copying thread's part of a tile's loads.
  struct Copier {
    typename TileA::Copier a;
    typename TileB::Copier b;

    __forceinline__ Copier(const Params& params, Coord corner, int m, int n, const auto& product,
                           int thread)
        : a(params.arrays.a, corner.row, m, product, thread),
          b(params.arrays.b, corner.col, n, product, thread) {}

    __forceinline__ void copy(Slot& slot, int k) {
      a.copy(slot.a, k);
      b.copy(slot.b[0], k);
    }
  };
};

}  // namespace gemm
