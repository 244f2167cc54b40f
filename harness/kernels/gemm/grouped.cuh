// The skeleton of a call with several products: a batch, or groups along M or K.
//
// It is persistent. A tile's place, height and depth
// may be known only on the GPU. So the producer's warp alone walks the scheduler, and posts each
// tile to the consumers, and to the threads that copy what TMA cannot.
#pragma once
#include "kernels/gemm/epilogue/tile_writer.cuh"
#include "kernels/gemm/groups/tile_numbers.cuh"
#include "kernels/gemm/mainloop/turns.cuh"
#include "kernels/gemm/scheduler/mailboxes.cuh"

namespace gemm {

// HALF_RING leaves half of the SM's shared memory and registers, so that the next launch can wait
// there.
template <class Mainloop, class Scheduler, class Epilogue, class Store, bool HALF_RING>
class Grouped {
  using Tile = typename Mainloop::Tile;
  using Cluster = typename Tile::Cluster;
  using Slot = typename Mainloop::Slot;
  using Params = typename Mainloop::Params;
  using Sources = typename Mainloop::Sources;
  using Numbers = TileNumbers<Cluster>;
  using Assignment = typename Scheduler::Assignment;
  using Index = decltype(Assignment::index);
  using Mail = Mailboxes<1, Assignment>;  // each block of a cluster finds the same tiles
  static constexpr int CONSUMERS = Tile::CONSUMERS, CONSUMER_WARPS = Tile::CONSUMER_WARPS;
  static constexpr int COPY_THREADS = Mainloop::COPY_THREADS;

  static constexpr bool SHIFTS_REGISTERS = CONSUMERS > 1;
  static constexpr int PRODUCER_REGISTERS = Mainloop::GATHERS ? 56 : 40;
  static constexpr int CONSUMER_REGISTERS = HALF_RING ? 128 : (504 - PRODUCER_REGISTERS) / 2;
  static_assert(CONSUMERS <= 2 - HALF_RING && Tile::WGMMAS <= 2 &&
                    Mainloop::ACCUMULATOR_REGISTERS <= CONSUMER_REGISTERS - 32,
                "the accumulators do not fit in the registers: use a smaller tile");
  using Writer = TileWriter<Mainloop, Epilogue, Store, HALF_RING ? 0 : CONSUMER_REGISTERS,
                            PartOfOutput<Epilogue::Output::RANK, Index>>;

  struct Staging {
    typename Store::Buffer buffers[CONSUMER_WARPS];
    Prefetched<Tile, Epilogue> prefetched[CONSUMER_WARPS];
  };
  static constexpr int MOST_SLOTS = Mail::COUNT - 3;  // or a message could be overwritten unread
  // wgmma reads 64 rows of A, even if the slot has fewer.
  static_assert(sizeof(Slot) >= 64 * 128);
  static constexpr int RING_BYTES = shared_budget(HALF_RING) - sizeof(Staging) - sizeof(Mail) -
                                    sizeof(typename Numbers::Shared) -
                                    sizeof(Barriers<Tile, MOST_SLOTS>) - 8;

 public:
  static constexpr int THREADS = 32 * CONSUMER_WARPS + (SHIFTS_REGISTERS ? 128 : 32 + COPY_THREADS);
  static constexpr int BLOCKS_PER_SM = 1 + HALF_RING;  // which limits the registers
  static constexpr int SLOTS = smaller<int>(MOST_SLOTS, RING_BYTES / sizeof(Slot));
  static constexpr bool TMA_STORES = Writer::TAKES_MAP;

  struct Shared {
    Slot slots[SLOTS];
    Staging staging;
    Mail mail;
    typename Numbers::Shared drawn;
    Barriers<Tile, SLOTS> barriers;
  };

  // The references are to __grid_constant__ parameters of the entry, or they would be copied.
  __forceinline__ static void run(const Params& mainloop, const TensorMap& d_map,
                                  const Epilogue& epilogue,
                                  const typename Scheduler::Params& schedule,
                                  const Dealing& dealing) {
    Shared& shared = pinned_shared<Shared>();
    const int warp = ptx::warp(), copier = threadIdx.x - 32 * (CONSUMER_WARPS + 1);
    shared.barriers.init(warp, COPY_THREADS);
    if (warp == 2 && ptx::elect_one()) shared.mail.init();
    if (warp == CONSUMER_WARPS && ptx::elect_one() && dealing.tickets.count > 0)
      shared.drawn.init();
    if (warp == 3 && ptx::elect_one())
      Mainloop::prefetch_maps(mainloop, epilogue.d.m, epilogue.d.n);
    if (Cluster::BLOCKS > 1)
      ptx::cluster_sync_relaxed();  // no multicast may reach a barrier that is not yet initialised
    else
      __syncthreads();

    if (warp >= CONSUMER_WARPS) {
      if constexpr (SHIFTS_REGISTERS) ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
      ptx::griddepcontrol_wait();
      if (warp == CONSUMER_WARPS)
        produce(shared, mainloop, epilogue, schedule, dealing);
      else if (copier < COPY_THREADS)
        copy(shared, mainloop, epilogue.d.n, copier);
    } else {
      if constexpr (SHIFTS_REGISTERS) ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
      ptx::griddepcontrol_wait();
      consume(shared, d_map, epilogue, warp);
    }
  }

 private:
  // This block's part of the cluster's tile.
  __forceinline__ static Assignment own_part(Assignment tile) {
    const Coord own = Tile::corner({0, 0}, Cluster::rank());
    tile.corner = {tile.corner.row + own.row, tile.corner.col + own.col};
    tile.end_row = smaller(tile.end_row, tile.corner.row + Tile::M);
    return tile;
  }

  __forceinline__ static void produce(Shared& shared, const Params& mainloop,
                                      const Epilogue& epilogue,
                                      const typename Scheduler::Params& schedule,
                                      const Dealing& dealing) {
    // Of these two, only the elected lane's move on.
    Producer<Mainloop, SLOTS> producer{shared.slots, shared.barriers};
    Numbers numbers(dealing, shared.drawn);
    if (ptx::elect_one()) numbers.start();
    Scheduler scheduler(schedule);
    for (unsigned turn = 0;; ++turn) {
      const Assignment tile = own_part(scheduler.find(numbers.number(turn)));
      if (ptx::elect_one()) {
        shared.mail.send(turn, tile);
        const Sources sources(mainloop, tile.corner, tile.end_row, epilogue.d.n, tile);
        // The answer takes about as long as two steps do.
        producer.load(sources, 0, tile.steps, false, [&](int step) {
          if (step == larger(0, tile.steps - 2)) numbers.ask(turn + 1);
        });
        tile.steps ? numbers.announce(turn + 1) : numbers.finish();
      }
      __syncwarp();
      if (tile.steps == 0) break;
    }
    scheduler.finish(epilogue.d);
    if (Cluster::BLOCKS > 1 && ptx::elect_one()) producer.drain();
  }

  __forceinline__ static void copy(Shared& shared, const Params& mainloop, int n, int thread) {
    CopyingThread<Mainloop, SLOTS> ring{shared.slots, shared.barriers};
    for (unsigned received = 0;; ++received) {
      const Assignment tile = shared.mail.receive(received);
      if (tile.steps == 0) return ring.drain();
      ring.load({mainloop, tile.corner, tile.end_row, n, tile, thread}, 0, tile.steps, false);
    }
  }

  __forceinline__ static void consume(Shared& shared, const TensorMap& d_map, const Epilogue& whole,
                                      int warp) {
    const int first_row = Tile::warp_row(warp, 0) / 64 * 64;  // of wgmma's left operand
    Consumer<Mainloop, SLOTS> consumer{shared.slots[0].view(first_row), shared.barriers};
    // These two move on to a tile only when the one before has been written.
    Epilogue epilogue = whole;
    Index index{};
    Writer writer(epilogue, {&d_map, index, epilogue.d.m}, shared.staging.buffers[warp],
                  shared.staging.prefetched[warp], warp);
    typename Tile::Accumulators accumulators;
    unsigned received = 0;
    const auto receive_next = [&] {
      __syncwarp();  // every lane has read the message before
      return &shared.mail.receive(received++);
    };
    for (const Assignment* next = &shared.mail.receive(received++); next->steps;) {
      const Assignment& tile = *next;
      const int steps = tile.steps, rows = consumer.rows = tile.end_row - tile.corner.row;
      if (rows <= (Tile::SWAPPED ? 0 : first_row)) {
        writer.flush();
        consumer.pass(steps);
        next = receive_next();
        continue;
      }
      const bool all_have_rows = Tile::SWAPPED || rows > Tile::M - Tile::M / CONSUMERS;
      const Turns<Mainloop, SLOTS> turns(steps, warp, false, all_have_rows);
      consumer.step(accumulators, true);
      static_for<Writer::SLICES>([&](auto slice) {  // of the tile before
        writer.template write_slice<slice>();
        if (slice + 1 < steps) turns.take(slice + 1, consumer, accumulators);
      });
      epilogue = whole.of_product(index = tile.index, tile.end_row);
      writer.begin(tile.corner);
#pragma unroll 1
      for (int step = Writer::SLICES + 1; step < steps; ++step)
        turns.take(step, consumer, accumulators);
      next = receive_next();
      const bool more = next->steps;
      consumer.finish(accumulators);

      if (!more) ptx::griddepcontrol_launch_dependents();
      writer.write_first(accumulators);
      if (!more) {
        writer.write_rest(accumulators);
        break;
      }
      writer.hold_rest(accumulators, true);
    }
    writer.drain();
  }
};

}  // namespace gemm
