// The ring of slots between a block's producer and its consumers: stage 06's protocol, for any
// mainloop. pipeline.py predicts its size without a compile.
#pragma once
#include "gemm/ring.cuh"
#include "instrument/racecheck.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/griddepcontrol.cuh"
#include "ptx/mbarrier.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"

namespace gemm {

// With half of an SM's shared memory, the next launch can wait on the same SM.
constexpr int shared_budget(bool half_ring) { return (half_ring ? 113 : 227) * 1024; }

// The block's dynamic shared memory. With a small tile, a step takes as long as its loop's own
// instructions, and the shuffle stops the compiler from working this address out anew in every
// step, from a register that is slow to read.
template <class T>
__forceinline__ T& pinned_shared() {
  const uint32_t address = __shfl_sync(~0u, ptx::shared_address(&ptx::dynamic_shared<T>()), 0);
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

template <class Tile, int SLOTS>
struct Barriers {
  static_assert(SLOTS >= 2, "the ring does not fit: use a smaller tile");
  ptx::Mbarrier full[SLOTS];   // TMA has written the slot, and so has each copying thread
  ptx::Mbarrier empty[SLOTS];  // every consumer warp of the cluster has read it
  ptx::Mbarrier started;       // the launch before has ended, so the producer is loading

  // By warps 0 and 1. A sync of the whole cluster must follow.
  //
  // Not a barrier to each lane: mbarrier.init runs on the uniform datapath, so ptxas would make
  // that a loop over the lanes, with a fence in every turn, and the first load waits for it all.
  __forceinline__ void init(int warp, int copy_threads) {
    if (warp == 0 && ptx::elect_one()) {
#pragma unroll
      for (ptx::Mbarrier& barrier : full) barrier.init(1 + copy_threads);
      started.init(1);
      ptx::fence_mbarrier_init();
    } else if (warp == 1 && ptx::elect_one()) {
#pragma unroll
      for (ptx::Mbarrier& barrier : empty)
        barrier.init(Tile::Cluster::BLOCKS * Tile::CONSUMER_WARPS * (racecheck::ON ? 32 : 1));
      ptx::fence_mbarrier_init();
    }
  }
};

// One thread's.
template <class Mainloop, int SLOTS>
struct Producer {
  typename Mainloop::Slot* slots;
  Barriers<typename Mainloop::Tile, SLOTS>& barriers;
  RingPosition<SLOTS> at;

  __forceinline__ void await_launch() {
    ptx::griddepcontrol_wait();
    barriers.started.arrive();
  }

  // The consumers only add up what comes, so they need not know the direction.
  __forceinline__ void load(const typename Mainloop::Sources& sources, int first_step, int end_step,
                            bool backwards, auto before_step) {
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, at.advance()) {
      const int k = (backwards ? first_step + end_step - 1 - step : step) * Mainloop::BLOCK_K;
      before_step(step);
      barriers.empty[at.slot].wait(at.parity ^ 1);
      barriers.full[at.slot].arrive_expect_tx(sources.bytes());
      slots[at.slot].load(sources, k, barriers.full[at.slot]);
    }
  }

  // Waits for the last release of every slot: a block must not exit while a peer can signal it.
  __forceinline__ void drain() {
#pragma unroll 1
    for (int slot = 0; slot < SLOTS; ++slot, at.advance())
      barriers.empty[at.slot].wait(at.parity ^ 1);
  }
};

// One of the threads that load what TMA cannot.
template <class Mainloop, int SLOTS>
struct CopyingThread {
  typename Mainloop::Slot* slots;
  Barriers<typename Mainloop::Tile, SLOTS>& barriers;
  RingPosition<SLOTS> at;

  __forceinline__ void load(typename Mainloop::Copier copier, int first_step, int end_step,
                            bool backwards) {
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, at.advance()) {
      const int k = (backwards ? first_step + end_step - 1 - step : step) * Mainloop::BLOCK_K;
      barriers.empty[at.slot].wait(at.parity ^ 1);
      copier.copy(slots[at.slot], k);
      barriers.full[at.slot].arrive_after_copies();
    }
  }

  // A thread must not exit before its copies have landed.
  __forceinline__ void drain() {
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
  }
};

// One warp's. The mainloop multiplies, and releases each slot once wgmma has read it.
template <class Mainloop, int SLOTS>
struct Consumer {
  using Tile = typename Mainloop::Tile;
  using Slot = typename Mainloop::Slot;
  using Accumulators = typename Tile::Accumulators;

  typename Mainloop::SlotView first_slot;
  Barriers<Tile, SLOTS>& barriers;
  RingPosition<SLOTS> at;
  int previous = 0;  // the slot that wgmma may still be reading
  int rows = 0;      // of A in this tile, for a mainloop that narrows its wgmmas

  // Takes one slot. The multiply may still be running when this returns.
  __forceinline__ void step(Accumulators& accumulators, bool first) {
    const auto slot = first_slot.advanced(at.slot * sizeof(Slot));
    barriers.full[at.slot].wait(at.parity);
    if constexpr (Mainloop::GATHERS) ptx::fence_proxy_async();
    Mainloop::step(accumulators, slot, first, *this);
    if constexpr (!Mainloop::WAITS_IN_EACH_STEP) previous = at.slot;
    at.advance();
  }

  __forceinline__ void steps(Accumulators& accumulators, int count) {
#pragma unroll 1
    for (; count > 0; --count) step(accumulators, false);
  }

  // For a consumer with no rows in a tile. Nothing of the tile before may be running.
  __forceinline__ void pass(int count) {
#pragma unroll 1
    for (; count > 0; --count, at.advance()) {
      barriers.full[at.slot].wait(at.parity);
      release_current();
    }
  }

  // After a tile's last step, and before the accumulators are read.
  __forceinline__ void finish(Accumulators& accumulators) { Mainloop::finish(accumulators, *this); }

  __forceinline__ void release_current() { release(at.slot); }
  __forceinline__ void release_previous() { release(previous); }

  __forceinline__ void release(int slot) {
    constexpr int BLOCKS = Tile::Cluster::BLOCKS;
    if constexpr (racecheck::ON) {
      barriers.empty[slot].arrive();
      for (int peer = 1; peer < BLOCKS; ++peer)
        barriers.empty[slot].arrive_in_block((ptx::cluster_rank() + peer) % BLOCKS);
    } else if constexpr (BLOCKS > 1) {
      if (ptx::lane() < BLOCKS) barriers.empty[slot].arrive_in_block(ptx::lane());
    } else {
      if (ptx::lane() == 0) barriers.empty[slot].arrive();
    }
  }
};

}  // namespace gemm
