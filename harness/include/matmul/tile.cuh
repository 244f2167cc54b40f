// The tile that a block computes, and one slot of its operands. Both skeletons start here, after
// declaring BLOCK_M, BLOCK_N, CONSUMERS, CLUSTER_M, CLUSTER_N and SWAPPED.
//
// wgmma's left operand has BLOCK_M rows and its right one BLOCK_N. They are A and B, or with
// SWAPPED, B and A: the block then computes its tile transposed.
#pragma once
#include "problem.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

EXPORT(BLOCK_K, 128 / sizeof(Element))  // one line of a tile is the swizzle's 128 bytes
constexpr int CONSUMER_WARPS = 4 * CONSUMERS;
constexpr int WGMMAS = ceil_div(BLOCK_M, 64 * CONSUMERS);  // of 64 rows each, for one consumer
static_assert(BLOCK_M == 64 * WGMMAS * CONSUMERS || (BLOCK_M < 64 && CONSUMERS == 1 && !SWAPPED),
              "each consumer takes whole wgmmas of 64 rows");

// The outputs of a tile. A gated one multiplies twice as many weights: the gate's, then the up's.
constexpr int WEIGHTS = GATED ? 2 : 1;
EXPORT(TILE_M, SWAPPED ? BLOCK_N : BLOCK_M)
EXPORT(TILE_N, (SWAPPED ? BLOCK_M : BLOCK_N) / WEIGHTS)

// ROWS by BLOCK_K of an operand, of which each of SHARERS blocks loads a part for all of them.
//
// With K contiguous, a line is a row. With the rows contiguous (MN_MAJOR), a line is 64 rows at one
// k, and the tile is a run of BLOCK_K lines for every 64 rows.
template <int ROWS, bool MN_MAJOR, int SHARERS>
struct alignas(1024) OperandTile {
  static constexpr int RUNS = MN_MAJOR ? ceil_div(ROWS, 64) : 1;
  static constexpr int LINES = MN_MAJOR ? BLOCK_K : ROWS, SHARE = LINES / SHARERS;
  static constexpr int BOX_ROWS = MN_MAJOR ? 64 : SHARE, BOX_K = MN_MAJOR ? SHARE : BLOCK_K;
  static constexpr int BYTES_A_WGMMA = MN_MAJOR ? 16 * 128 : 32;  // how far one moves along K
  static_assert(LINES % (8 * SHARERS) == 0, "a block's share is whole swizzle patterns of 8 lines");
  uint8_t lines[RUNS][LINES][128];

  __forceinline__ void load(const TensorMap& map, int row, int k, ptx::Mbarrier& landed) {
    const int first = SHARERS > 1 ? ptx::cluster_rank() * SHARE : 0;
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      const int x = MN_MAJOR ? row + 64 * run : k, y = (MN_MAJOR ? k : row) + first;
      if constexpr (SHARERS > 1)
        ptx::tma_load_multicast(lines[run][first], map, x, y, landed, (1 << SHARERS) - 1);
      else
        ptx::tma_load(lines[run], map, x, y, landed);
    }
  }

  // In both layouts, row 64i starts 64i lines in.
  __forceinline__ ptx::OperandDescriptor descriptor(int row = 0) const {
    return ptx::OperandDescriptor::swizzled(&lines[0][0][0] + row * 128,
                                            MN_MAJOR ? BLOCK_K * 128 : 16);
  }
};

static_assert(CLUSTER_M == 1 || CLUSTER_N == 1, "a cluster shares one operand, not both");
static_assert(!GATED || !B_COLUMN_MAJOR, "the gate and the up weights must have K contiguous");
using TileA = OperandTile<TILE_M, A_COLUMN_MAJOR, CLUSTER_N>;
using TileB = OperandTile<TILE_N, B_COLUMN_MAJOR, CLUSTER_M>;
EXPORT(A_BOX_ROWS, TileA::BOX_ROWS)
EXPORT(A_BOX_K, TileA::BOX_K)
EXPORT(B_BOX_ROWS, TileB::BOX_ROWS)
EXPORT(B_BOX_K, TileB::BOX_K)

struct Maps {
  const TensorMap &a, &b, &up;

  __forceinline__ void prefetch() const {
    ptx::prefetch_tensormap(a);
    ptx::prefetch_tensormap(b);
    if (GATED) ptx::prefetch_tensormap(up);
  }
};

// With BLOCK_M under 64, wgmma reads on past A into whatever follows. That only spoils rows of the
// sum that nobody stores.
struct Slot {
  TileA a;
  TileB b[WEIGHTS];

  __forceinline__ void load(const Maps& maps, int row, int col, int k, ptx::Mbarrier& landed) {
    b[0].load(maps.b, col, k, landed);
    if constexpr (GATED) b[1].load(maps.up, col, k, landed);
    a.load(maps.a, row, k, landed);
  }

  // Starts sums += (64 rows of the left operand, from `row`) times the right one.
  __forceinline__ void multiply(float (&sums)[BLOCK_N / 2], int row, bool first) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto of_a = a.descriptor(SWAPPED ? 0 : row).advanced(i * TileA::BYTES_A_WGMMA);
      const auto of_b = b[0].descriptor(SWAPPED ? row : 0).advanced(i * TileB::BYTES_A_WGMMA);
      if constexpr (SWAPPED)
        ptx::wgmma<ElementB, Element, B_COLUMN_MAJOR, A_COLUMN_MAJOR>(sums, of_b, of_a,
                                                                      !first || i);
      else
        ptx::wgmma<Element, ElementB, A_COLUMN_MAJOR, B_COLUMN_MAJOR>(sums, of_a, of_b,
                                                                      !first || i);
    }
  }
};
