// The ring between a block's producer and its consumers: stage 06's protocol, for any tile.
#pragma once
#include "gemm/ring.cuh"
#include "matmul/schedule/grid.cuh"
#include "matmul/tile.cuh"
#include "ptx/warp.cuh"

constexpr int SHARERS = CLUSTER_M * CLUSTER_N;

// fp8's accumulator keeps about 14 bits. To be accurate, each step's sum is added into fp32
// registers, which takes a second set of them.
constexpr bool PROMOTES = sizeof(Element) == 1 && !FAST_ACCUM;
constexpr int SUM_REGISTERS = (WGMMAS + PROMOTES) * BLOCK_N / 2;

template <int SLOTS>
struct Barriers {
  static_assert(SLOTS >= 2, "the ring does not fit: use a smaller tile");
  ptx::Mbarrier full[SLOTS];   // TMA has written the slot
  ptx::Mbarrier empty[SLOTS];  // every consumer warp that shares its loads has read it

  // By one warp. A sync of all the sharers must follow.
  __forceinline__ void init() {
    if (ptx::lane() < SLOTS) {
      full[ptx::lane()].init(1);
      empty[ptx::lane()].init(SHARERS * CONSUMER_WARPS);
    }
    ptx::fence_mbarrier_init();
  }
};

// Between two launches DRAM would idle, so a launch fetches its first steps into L2 while it waits
// for the one before. This is safe even if they are still being written: L2 is where writes go.
//
// Tiles in one row need the same A, so they take turns to fetch it; likewise a column and B.
__forceinline__ void prefetch(const Sources& sources, int first_step, int end_step, Place place,
                              int tiles_down, int tiles_across) {
  if (sources.a.runs) ptx::prefetch_tensormap(*sources.a.map);
  if (sources.b.runs) ptx::prefetch_tensormap(*sources.b.map);
#pragma unroll 1
  for (int step = first_step + place.row; step < end_step; step += tiles_down) {
    sources.b.prefetch(step * BLOCK_K);
    if (GATED) sources.up.prefetch(step * BLOCK_K);
  }
#pragma unroll 1
  for (int step = first_step + place.col; step < end_step; step += tiles_across)
    sources.a.prefetch(step * BLOCK_K);
}

template <int SLOTS>
struct Producer {
  Slot* slots;
  Barriers<SLOTS>& barriers;
  RingPosition<SLOTS> at;

  __forceinline__ void load(const Sources& sources, int first_step, int end_step) {
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, at.advance()) {
      barriers.empty[at.slot].wait(at.parity ^ 1);
      barriers.full[at.slot].arrive_expect_tx(sources.bytes());
      slots[at.slot].load(sources, step * BLOCK_K, barriers.full[at.slot]);
    }
  }

  // Waits for the last release of every slot: a block must not exit while a peer can signal it.
  __forceinline__ void drain() {
#pragma unroll 1
    for (int slot = 0; slot < SLOTS; ++slot, at.advance())
      barriers.empty[at.slot].wait(at.parity ^ 1);
  }
};

using Sums = float[WGMMAS][BLOCK_N / 2];

// The first row, among the tile's BLOCK_M, of the 16 that a warp holds in sums[i].
__forceinline__ int warp_row(int warp, int i) {
  return (warp / 4 * WGMMAS + i) * 64 + warp % 4 * 16;
}

template <int SLOTS>
struct Consumer {
  const Slot* slots;
  Barriers<SLOTS>& barriers;
  int first_row;
  RingPosition<SLOTS> at;
  int previous = 0;

  // Takes one slot. Unless it PROMOTES, the multiply is still running when this returns.
  __forceinline__ void step(Sums& sums, bool first) {
    const Slot& slot = slots[at.slot];
    barriers.full[at.slot].wait(at.parity);
    if constexpr (PROMOTES) {
#pragma unroll
      for (int i = 0; i < WGMMAS; ++i) {
        float part[BLOCK_N / 2];
        ptx::wgmma_fence(part);
        slot.multiply(part, first_row + 64 * i, true);
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>(part);  // meanwhile, another consumer has the tensor cores
        if (i == WGMMAS - 1) release(at.slot);
        // A plain copy for the first step would let the compiler merge the two sets (note C7511).
#pragma unroll
        for (int j = 0; j < BLOCK_N / 2; ++j) sums[i][j] = (first ? 0 : sums[i][j]) + part[j];
      }
    } else {
      ptx::wgmma_fence(sums);
#pragma unroll
      for (int i = 0; i < WGMMAS; ++i) slot.multiply(sums[i], first_row + 64 * i, first);
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>(sums);
      if (!first) release(previous);
      previous = at.slot;
    }
    at.advance();
  }

  // After a tile's last step, and before `sums` is read.
  __forceinline__ void finish(Sums& sums) {
    if constexpr (!PROMOTES) {
      ptx::wgmma_wait<0>(sums);
      release(previous);
    }
  }

  __forceinline__ void release(int slot) {
    if constexpr (SHARERS > 1) {
      if (ptx::lane() < SHARERS) barriers.empty[slot].arrive_in_block(ptx::lane());
    } else {
      if (ptx::lane() == 0) barriers.empty[slot].arrive();
    }
  }
};
