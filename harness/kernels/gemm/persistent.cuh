// The skeleton of a GEMM for many tiles: stage 07's, for any mainloop, scheduler, epilogue and
// store. One producer thread feeds the ring, and the consumers work through what the scheduler
// gives.
#pragma once
#include "kernels/gemm/dependent_launch.cuh"
#include "kernels/gemm/epilogue/tile_writer.cuh"
#include "kernels/gemm/mainloop/operands.cuh"
#include "kernels/gemm/mainloop/turns.cuh"
#include "kernels/gemm/reduction/partial.cuh"
#include "kernels/gemm/scheduler/work.cuh"

namespace gemm {

// HALF_RING and LEAN leave half of the SM's shared memory and registers, so that the next launch
// can wait there. With ZIGZAG every other tile walks K backwards, and starts on what L2 still
// holds.
template <class Mainloop, class Scheduler, class Epilogue, class Store, bool HALF_RING, bool LEAN,
          bool ZIGZAG>
class Persistent {
  using Tile = typename Mainloop::Tile;
  using Cluster = typename Tile::Cluster;
  using Slot = typename Mainloop::Slot;
  using Sources = typename Mainloop::Sources;
  static constexpr int CONSUMERS = Tile::CONSUMERS, CONSUMER_WARPS = Tile::CONSUMER_WARPS;

  // With setmaxnreg, the producer's warpgroup gives its registers to the consumers.
  static constexpr bool SHIFTS_REGISTERS = CONSUMERS > 1 && !LEAN;
  static constexpr bool BUSY_PRODUCER = Scheduler::SPLITS_K || Mainloop::BUSY_PRODUCER;
  static constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : BUSY_PRODUCER ? 40 : 24;
  static constexpr int CONSUMER_REGISTERS = CONSUMERS == 3 ? 160 : (504 - PRODUCER_REGISTERS) / 2;
  // Split-K keeps at most two fp32 subtiles in registers between tiles. With three, ptxas runs out
  // of registers and serialises every wgmma (note C7511).
  static constexpr int BESIDE_SUMS =
      Scheduler::SPLITS_K && CONSUMERS == 2 ? 136 : CONSUMER_REGISTERS;
  static constexpr int SUMS = Tile::BLOCK_M * Tile::BLOCK_N / (128 * CONSUMERS);
  using Writer = TileWriter<Mainloop, Epilogue, Store,
                            LEAN ? 0 : smaller(CONSUMER_REGISTERS, SUMS + BESIDE_SUMS)>;

  static_assert(CONSUMERS <= 3 && Tile::WGMMAS <= 2 &&
                    Mainloop::ACCUMULATOR_REGISTERS <=
                        CONSUMER_REGISTERS - 32 + (CONSUMERS == 1) * 64,
                "the accumulators do not fit in the registers: use a smaller tile");
  static_assert(Tile::BLOCK_M >= 64, "every row of a wgmma is stored: use the skinny kernel");

  struct Staging {
    typename Store::Buffer buffers[CONSUMER_WARPS];
    Prefetched<Tile, Epilogue> prefetched[CONSUMER_WARPS];
  };
  static constexpr int MOST_SLOTS = 12, SCHEDULER_BYTES = 192;
  static_assert(sizeof(typename Scheduler::Shared) <= SCHEDULER_BYTES);
  static_assert(Scheduler::KNOWS_AHEAD || !LEAN, "a lean block must know its last tile in advance");
  static constexpr int RING_BYTES = shared_budget(HALF_RING) - sizeof(Staging) -
                                    sizeof(Barriers<Tile, MOST_SLOTS>) - SCHEDULER_BYTES;

 public:
  static constexpr int THREADS = 32 * CONSUMER_WARPS + (SHIFTS_REGISTERS ? 128 : 64);
  static constexpr int BLOCKS_PER_SM = 1 + (LEAN && CONSUMERS > 1);  // which limits the registers
  static constexpr int SLOTS = smaller<int>(MOST_SLOTS, RING_BYTES / sizeof(Slot));
  static constexpr bool TMA_STORES = Writer::TAKES_MAP;

  struct Shared {
    Slot slots[SLOTS];
    Staging staging;
    Barriers<Tile, SLOTS> barriers;
    union {
      typename Scheduler::Shared scheduler;
      uint8_t room[SCHEDULER_BYTES];  // so that the ring is the same under every scheduler
    };
  };

  // The references are to __grid_constant__ parameters of the entry, or they would be copied.
  __forceinline__ static void run(const typename Mainloop::Params& mainloop, const TensorMap& d_map,
                                  const Epilogue& epilogue, Partial<Tile>* partials,
                                  const typename Scheduler::Params& schedule,
                                  const DependentLaunch& overlap, unsigned block = blockIdx.x) {
    Shared& shared = pinned_shared<Shared>();
    Scheduler scheduler(schedule, block / Cluster::BLOCKS, &shared.scheduler);
    const int warp = ptx::warp();

    // Where the first tile lies takes two divisions, so one warp works that out while others set up.
    if (warp >= CONSUMER_WARPS) {
      if constexpr (SHIFTS_REGISTERS) ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
      Work work{};
      const bool has_work = scheduler.first(work);
      const Coord place = scheduler.place(work);
      const Sources sources = sources_at(place, mainloop, epilogue);
      // Without this use, the compiler moves the divisions to after the barrier.
      if (warp == CONSUMER_WARPS && ptx::elect_one()) sources.prefetch_maps();
      await_barriers();
      if (!has_work) return;
      if (warp == CONSUMER_WARPS) {
        if (ptx::elect_one()) produce(shared, mainloop, epilogue, scheduler, work, sources);
      } else if (warp == CONSUMER_WARPS + 1) {
        if (ptx::elect_one())
          overlap.prefetch(sources, work.k_begin, work.k_end, place, scheduler.tiles(),
                           shared.barriers.started);
        if constexpr (Mainloop::COPY_THREADS > 0) copy(shared, mainloop, epilogue, scheduler, work);
      }
    } else {
      if (warp == 3 && ptx::elect_one())
        Mainloop::prefetch_maps(mainloop, epilogue.d.m, epilogue.d.n);
      shared.barriers.init(warp, Mainloop::COPY_THREADS);
      if (warp == 2 && ptx::elect_one()) scheduler.init();
      await_barriers();
      if constexpr (SHIFTS_REGISTERS) ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
      Staging& staging = shared.staging;
      const Writer writer(epilogue, {&d_map}, staging.buffers[warp], staging.prefetched[warp],
                          warp);
      consume(shared, writer, partials, epilogue.d.m, scheduler, overlap.lead_steps, warp);
    }
  }

 private:
  __forceinline__ static void await_barriers() {
    if (Cluster::BLOCKS > 1)
      ptx::cluster_sync_relaxed();  // no multicast may reach a barrier that is not yet initialised
    else
      ptx::barrier_sync<0, THREADS>();
  }

  __forceinline__ static Sources sources_at(Coord place, const typename Mainloop::Params& mainloop,
                                            const Epilogue& epilogue) {
    return {mainloop, Tile::corner(place, Cluster::rank()), epilogue.d.m, epilogue.d.n};
  }

  __forceinline__ static bool is_backwards(const Scheduler& scheduler, const Work& work) {
    return ZIGZAG && unsigned(work.tile) / scheduler.workers() % 2;
  }

  // By the warp after the producer's, where the mainloop loads something that TMA cannot.
  __forceinline__ static void copy(Shared& shared, const typename Mainloop::Params& mainloop,
                                   const Epilogue& epilogue, Scheduler scheduler, Work work) {
    static_assert(Mainloop::COPY_THREADS <= 32);
    CopyingThread<Mainloop, SLOTS> ring{shared.slots, shared.barriers};
    __syncwarp();
    ptx::griddepcontrol_wait();
    do {
      const Coord corner = Tile::corner(scheduler.place(work), Cluster::rank());
      ring.load({mainloop, corner, epilogue.d.m, epilogue.d.n, OnlyProduct{}, ptx::lane()},
                work.k_begin, work.k_end, is_backwards(scheduler, work));
    } while (scheduler.next(work));
    ring.drain();
  }

  __forceinline__ static void produce(Shared& shared, const typename Mainloop::Params& mainloop,
                                      const Epilogue& epilogue, Scheduler scheduler, Work work,
                                      Sources sources) {
    Producer<Mainloop, SLOTS> producer{shared.slots, shared.barriers};
    producer.await_launch();
    scheduler.start();
    while (true) {
      // The answer takes about as long as two steps do.
      producer.load(sources, work.k_begin, work.k_end, is_backwards(scheduler, work),
                    [&](int step) {
                      if (step == larger(work.k_begin, work.k_end - 2)) scheduler.ask();
                    });
      scheduler.announce();
      if (!scheduler.next(work)) break;
      sources = sources_at(scheduler.place(work), mainloop, epilogue);
    }
    if (Cluster::BLOCKS > 1) producer.drain();
  }

  __forceinline__ static void consume(Shared& shared, Writer writer, Partial<Tile>* partials, int m,
                                      Scheduler scheduler, int lead_steps, int warp) {
    Consumer<Mainloop, SLOTS> consumer{shared.slots[0].view(Tile::warp_row(warp, 0) / 64 * 64),
                                       shared.barriers};
    typename Tile::Accumulators accumulators;
    Work next{};
    bool more = scheduler.first(next);
    ptx::griddepcontrol_wait();
    if (LEAN && next.k_end - next.k_begin <= lead_steps) ptx::griddepcontrol_launch_dependents();
    while (more) {
      const Work work = next;
      const int steps = work.k_end - work.k_begin;
      bool looks_last;
      if constexpr (Scheduler::KNOWS_AHEAD) {
        more = scheduler.next(next);
        looks_last = !more;
      } else {
        looks_last = scheduler.is_in_last_wave(work);
      }
      const Turns<Mainloop, SLOTS> turns(steps, warp, looks_last);
      const auto take_step = [&](int step) { turns.take(step, consumer, accumulators); };
      consumer.step(accumulators, true);
      static_for<Writer::SLICES>([&](auto slice) {  // of the tile before
        writer.template write_slice<slice>();
        if (slice + 1 < steps) take_step(slice + 1);
      });
      const Coord corner = Tile::corner(scheduler.place(work), Cluster::rank());
      writer.begin(corner);
      int step = Writer::SLICES + 1;
      if (LEAN && !more) {
#pragma unroll 1
        for (; step < steps - lead_steps; ++step) take_step(step);
        ptx::griddepcontrol_launch_dependents();
      }
#pragma unroll 1
      for (; step < steps; ++step) take_step(step);
      if constexpr (!Scheduler::KNOWS_AHEAD) {
        __syncwarp();  // every lane has read the message before
        more = scheduler.next(next);
      }
      consumer.finish(accumulators);

      if (!more) ptx::griddepcontrol_launch_dependents();
      const bool whole = !Scheduler::SPLITS_K || work.partial == WHOLE;
      if (whole)
        writer.write_first(accumulators);
      else
        partials[work.partial * Cluster::BLOCKS + Cluster::rank()].write(accumulators, warp,
                                                                         m - corner.row);
      if (!more) {
        if (whole) writer.write_rest(accumulators);
        break;
      }
      writer.hold_rest(accumulators, whole);
    }
    writer.drain();
  }
};

}  // namespace gemm
