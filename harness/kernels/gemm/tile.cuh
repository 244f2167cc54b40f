// The tile that a block computes, and how its consumer warps share it.
#pragma once
#include "kernels/gemm/coord.cuh"
#include "ptx/cluster.cuh"

namespace gemm {

// Blocks that multicast their loads: M above one another share B, and N side by side share A.
template <int M_, int N_>
struct Cluster {
  static constexpr int M = M_, N = N_, BLOCKS = M * N;
  static_assert(M == 1 || N == 1, "a cluster shares one operand, not both");

  __forceinline__ static int rank() { return BLOCKS > 1 ? ptx::cluster_rank() : 0; }
};

// wgmma's left operand has BLOCK_M rows and its right one BLOCK_N. They are A and B or, if SWAPPED,
// B and A: the block then computes its tile transposed. That puts M on the side of wgmma that comes
// in steps of 8, and not of 64.
//
// A gated tile has two WEIGHTS, the gate's rows and then the up's, which wgmma takes as one
// operand. So it has half as many outputs as accumulators. If INTERLEAVED, they come from one matrix
// that has a row of each in turn. Swapped, a consumer has one wgmma for each weight.
template <int BLOCK_M_, int BLOCK_N_, int CONSUMERS_, class Cluster_, bool SWAPPED_, int WEIGHTS_,
          bool INTERLEAVED_ = false>
struct Tile {
  using Cluster = Cluster_;
  static constexpr int BLOCK_M = BLOCK_M_, BLOCK_N = BLOCK_N_, WEIGHTS = WEIGHTS_;
  static constexpr bool SWAPPED = SWAPPED_, INTERLEAVED = INTERLEAVED_;
  static constexpr int M = SWAPPED ? BLOCK_N : BLOCK_M;  // outputs, as they lie in D
  static constexpr int N = (SWAPPED ? BLOCK_M : BLOCK_N) / WEIGHTS;

  static constexpr int CONSUMERS = CONSUMERS_, CONSUMER_WARPS = 4 * CONSUMERS;  // in warpgroups
  static constexpr int WGMMAS = ceil_div(BLOCK_M, 64 * CONSUMERS);  // of 64 rows, for one consumer
  using Accumulators = float[WGMMAS][BLOCK_N / 2];                  // of one thread

  static_assert(BLOCK_M == 64 * WGMMAS * CONSUMERS || (BLOCK_M < 64 && CONSUMERS == 1 && !SWAPPED),
                "each consumer takes whole wgmmas of 64 rows");
  static_assert(WEIGHTS == 1 || !SWAPPED || WGMMAS == 2,
                "a thread must hold both sums of an output");

  // A warp's outputs are STRIPS of 16, which are 64 apart along wgmma's left operand.
  static constexpr int STRIPS = SWAPPED ? WGMMAS / WEIGHTS : WGMMAS;
  __forceinline__ static int strip_row(int warp) { return warp / 4 * STRIPS * 64 + warp % 4 * 16; }

  // The first row, among the BLOCK_M, of the 16 that a warp holds in accumulators[i].
  __forceinline__ static int warp_row(int warp, int i) {
    return (warp / 4 * WGMMAS + i) * 64 + warp % 4 * 16;
  }

  // The first output of block `rank`, in the cluster that has the tiles at `place`. A block beyond
  // the edge of D still loads its share for the others, but stores nothing.
  __forceinline__ static Coord corner(Coord place, int rank) {
    return {(place.row * Cluster::M + rank % Cluster::M) * M,
            (place.col * Cluster::N + rank / Cluster::M) * N};
  }
};

}  // namespace gemm
