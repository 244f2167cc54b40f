// The skeleton of a GEMM for few tiles, for any mainloop, epilogue and store.
//
// A block takes one tile, which may be as narrow as 8 so that every SM streams its share of the
// weights. Or a cluster of SPLITS blocks takes one, each a stretch of K, and they add up their sums
// through each other's shared memory: split-K with no workspace and no second launch.
#pragma once
#include "kernels/gemm/dependent_launch.cuh"
#include "kernels/gemm/epilogue/tile_writer.cuh"
#include "kernels/gemm/mainloop/operands.cuh"
#include "kernels/gemm/mainloop/pipeline.cuh"
#include "kernels/gemm/reduction/cluster.cuh"

namespace gemm {

// HALF_RING leaves half of the SM's shared memory, so that the next launch can wait there.
template <class Mainloop, class Epilogue, class Store, int SPLITS, bool HALF_RING>
class Skinny {
  using Tile = typename Mainloop::Tile;
  using Slot = typename Mainloop::Slot;
  using Sources = typename Mainloop::Sources;
  using Inboxes = gemm::Inboxes<Tile, SPLITS>;
  using Writer = TileWriter<Mainloop, Epilogue, Store, 0>;  // no next tile to hide the store behind
  static constexpr int CONSUMER_WARPS = Tile::CONSUMER_WARPS, STRIPS = Inboxes::STRIPS;
  static_assert(Tile::WGMMAS == 1, "a consumer takes 64 rows");
  static_assert(Tile::Cluster::BLOCKS == 1, "this skeleton's cluster shares sums, not loads");

  // More bytes in flight than this only lengthen the queue at DRAM.
  static constexpr int MOST_SLOTS = smaller<int>(32, larger<int>(9, 160 * 1024 / sizeof(Slot)));
  // wgmma reads 64 rows of the last slot, even if it has fewer.
  static constexpr int OVERRUN_BYTES = larger<int>(0, 64 * 128 - int(sizeof(Slot)));

  struct Bookkeeping {
    Prefetched<Tile, Epilogue> prefetched[STRIPS];
    ptx::Mbarrier received[STRIPS];  // all the other blocks' sums are in this warp's inboxes
  };
  static constexpr int RING_BYTES = shared_budget(HALF_RING) - OVERRUN_BYTES - sizeof(Bookkeeping) -
                                    sizeof(Barriers<Tile, MOST_SLOTS>);

 public:
  static constexpr int THREADS = 32 * CONSUMER_WARPS + 64, BLOCKS_PER_SM = 1;
  static constexpr bool TMA_STORES = Writer::TAKES_MAP;
  static constexpr int SLOTS = smaller<int>(MOST_SLOTS, RING_BYTES / sizeof(Slot));

  struct Shared {
    union {
      Slot slots[SLOTS];
      uint8_t reach[SLOTS * sizeof(Slot) + OVERRUN_BYTES];
      struct {
        typename Store::Buffer buffers[STRIPS];
        Inboxes inboxes;
      };
    };
    Bookkeeping books;
    Barriers<Tile, SLOTS> barriers;
  };
  static_assert(sizeof(Shared) <= shared_budget(false),
                "the inboxes do not fit: lower SPLITS or BLOCK_N");

  // The references are to __grid_constant__ parameters of the entry, or they would be copied.
  __forceinline__ static void run(const typename Mainloop::Params& mainloop,
                                  const Epilogue& epilogue, int steps,
                                  const DependentLaunch& overlap, unsigned block = blockIdx.x) {
    Shared& shared = pinned_shared<Shared>();
    const int warp = ptx::warp();
    const Coord tiles{ceil_div(epilogue.d.m, Tile::M), ceil_div(epilogue.d.n, Tile::N)};
    const int rank = block % SPLITS;
    const int k_begin = steps * rank / SPLITS, k_end = steps * (rank + 1) / SPLITS;

    // Where the tile lies takes a division, so the producer works that out while others set up.
    if (warp < CONSUMER_WARPS) {
      set_up(shared, mainloop, epilogue, warp);
      ptx::barrier_sync<0, THREADS>();
      const Coord corner = Tile::corner(place_in(tiles, block), 0);
      consume(shared, epilogue, corner, k_end - k_begin, overlap.lead_steps, rank, warp);
      return;
    }
    const Coord place = place_in(tiles, block);
    const Sources sources(mainloop, Tile::corner(place, 0), epilogue.d.m, epilogue.d.n);
    if (warp == CONSUMER_WARPS && ptx::elect_one()) sources.prefetch_maps();
    ptx::barrier_sync<0, THREADS>();
    if (warp == CONSUMER_WARPS) {
      if (ptx::elect_one()) produce(shared, sources, k_begin, k_end);
      return;
    }
    if (ptx::elect_one())
      overlap.prefetch(sources, k_begin, k_end, place, tiles, shared.barriers.started);
    if constexpr (Mainloop::COPY_THREADS > 0) {  // the mainloop loads something that TMA cannot
      static_assert(Mainloop::COPY_THREADS == 32);
      CopyingThread<Mainloop, SLOTS> ring{shared.slots, shared.barriers};
      __syncwarp();
      ptx::griddepcontrol_wait();
      ring.load({mainloop, Tile::corner(place, 0), epilogue.d.m, epilogue.d.n, OnlyProduct{},
                 ptx::lane()},
                k_begin, k_end, false);
      ring.drain();
    }
  }

 private:
  __forceinline__ static Coord place_in(Coord tiles, unsigned block) {
    const unsigned tile = block / SPLITS;
    return {int(tile % tiles.row), int(tile / tiles.row)};
  }

  __forceinline__ static void set_up(Shared& shared, const typename Mainloop::Params& mainloop,
                                     const Epilogue& epilogue, int warp) {
    if (warp == 3 && ptx::elect_one())
      Mainloop::prefetch_maps(mainloop, epilogue.d.m, epilogue.d.n);
    shared.barriers.init(warp, Mainloop::COPY_THREADS);
    if (SPLITS > 1 && warp == 2 && ptx::elect_one()) {
#pragma unroll
      for (ptx::Mbarrier& barrier : shared.books.received) barrier.init(1);
      ptx::fence_mbarrier_init();
    }
  }

  __forceinline__ static void produce(Shared& shared, const Sources& sources, int k_begin,
                                      int k_end) {
    Producer<Mainloop, SLOTS> producer{shared.slots, shared.barriers};
    producer.await_launch();
    producer.load(sources, k_begin, k_end, false, [](int) {});
  }

  __forceinline__ static void consume(Shared& shared, const Epilogue& epilogue, Coord corner,
                                      int steps, int lead_steps, int rank, int warp) {
    const bool has_rows = warp < STRIPS && (Tile::SWAPPED ? corner.col + 16 * warp < epilogue.d.n
                                                          : corner.row + 16 * warp < epilogue.d.m);
    const bool owns = has_rows && Inboxes::owner_of(warp) == rank;
    Writer writer(epilogue, {}, shared.buffers[warp % STRIPS],
                  shared.books.prefetched[warp % STRIPS], warp);
    Consumer<Mainloop, SLOTS> consumer{shared.slots[0].view(Tile::warp_row(warp, 0) / 64 * 64),
                                       shared.barriers};
    typename Tile::Accumulators accumulators;
    if (SPLITS > 1 && owns && ptx::lane() == 0)
      shared.books.received[warp].arrive_expect_tx(Inboxes::BYTES_PER_WARP);
    ptx::griddepcontrol_wait();
    // Not before the wait, or the launch after next would take the free places, two to an SM.
    if (steps <= lead_steps) ptx::griddepcontrol_launch_dependents();
    if (owns) writer.begin(corner);

    consumer.step(accumulators, true);
    const int late_steps = smaller(lead_steps, steps - 1);
    consumer.steps(accumulators, steps - 1 - late_steps);
    ptx::griddepcontrol_launch_dependents();
    consumer.steps(accumulators, late_steps);
    consumer.finish(accumulators);

    // The buffers and the inboxes lie over the ring, which everybody must have finished reading.
    if constexpr (SPLITS > 1) {
      ptx::fence_release_shared();
      ptx::cluster_sync_relaxed();  // the other warps have exited, which counts as arriving
      if (owns) {
        shared.books.received[warp].wait(0);
        ptx::fence_acquire_shared();
        shared.inboxes.add_to(accumulators, warp);
      } else if (has_rows) {
        shared.inboxes.send(accumulators, warp, rank, shared.books.received[warp]);
      }
    } else {
      ptx::bar_sync<1, 32 * CONSUMER_WARPS>();
    }
    if (owns) writer.write_first(accumulators);
  }
};

}  // namespace gemm
