// The plain mainloop for a swapped tile whose rows of A differ from tile to tile. They are wgmma's
// N, so each step picks the narrowest wgmma that holds them. The sums' bits do not depend on that.
#pragma once
#include "kernels/gemm/mainloop/plain.cuh"

namespace gemm {

template <class Tile, class A, class B, int GRAIN>
struct Narrowing : Plain<Tile, A, B> {
  using Accumulators = typename Tile::Accumulators;
  static_assert(Tile::SWAPPED && Tile::BLOCK_N % GRAIN == 0 && A::BITS == 16);

  __forceinline__ static void step(Accumulators& accumulators, const auto& slot, bool first,
                                   auto& ring) {
    multiply<1, Tile::BLOCK_N / GRAIN>(accumulators, slot, first, ring.rows);
    ptx::wgmma_wait<1>(accumulators);
    if (!first) ring.release_previous();
  }

 private:
  // A binary search among the widths from LEAST to MOST grains.
  template <int LEAST, int MOST>
  __forceinline__ static void multiply(Accumulators& accumulators, const auto& slot, bool first,
                                       int rows) {
    if constexpr (LEAST < MOST) {
      constexpr int MIDDLE = (LEAST + MOST) / 2;
      if (rows <= MIDDLE * GRAIN)
        multiply<LEAST, MIDDLE>(accumulators, slot, first, rows);
      else
        multiply<MIDDLE + 1, MOST>(accumulators, slot, first, rows);
    } else {
      ptx::wgmma_fence(accumulators);
#pragma unroll
      for (int i = 0; i < Tile::WGMMAS; ++i)
        slot.multiply(reinterpret_cast<float (&)[MOST * GRAIN / 2]>(accumulators[i]), 64 * i,
                      first);
      ptx::wgmma_commit();
    }
  }
};

}  // namespace gemm
