// The production GEMM for large problems: stage 07's skeleton, for any tile, layout, element type,
// scheduler and epilogue.
#include "base.cuh"

KNOB(BLOCK_M, 128)
KNOB(BLOCK_N, 256)
KNOB(CONSUMERS, 2)
KNOB(CLUSTER_M, 2)   // blocks above one another, which share B
KNOB(CLUSTER_N, 1)   // blocks beside one another, which share A
KNOB(SCHEDULE, 0)    // 0 data-parallel, 1 split-K, 2 stream-K
KNOB(RING_KIB, 226)  // up to 108, and with one consumer, the next launch can wait on the same SM
constexpr bool SWAPPED = false;

#include "matmul/schedule/grid.cuh"
#include "matmul/schedule/split_k.cuh"
#include "matmul/schedule/stream_k.cuh"
#include "ptx/griddepcontrol.cuh"
#include "parts.cuh"
#include "tile_store.cuh"

using Scheduler = Either<SCHEDULE == 0, DataParallel, Either<SCHEDULE == 1, SplitK, StreamK>>;

constexpr bool SHIFTS_REGISTERS = CONSUMERS > 1;
constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : SCHEDULE == 2 || GATED ? 40 : 24;
constexpr int CONSUMER_REGISTERS = CONSUMERS == 3 ? 160 : (504 - PRODUCER_REGISTERS) / 2;
static_assert(CONSUMERS <= 3 && WGMMAS <= 2 &&
                  SUM_REGISTERS <= CONSUMER_REGISTERS - 32 + (CONSUMERS == 1) * 64,
              "the sums do not fit in the registers: use a smaller tile");
static_assert(BLOCK_M >= 64, "every row of a wgmma is stored: use the skinny kernel");
EXPORT(THREADS, 32 * CONSUMER_WARPS + (SHIFTS_REGISTERS ? 128 : 32))

struct Staging {
  Piece<Narrow> pieces[CONSUMER_WARPS];
  Terms terms[CONSUMER_WARPS];
};
EXPORT(SLOTS, smaller<int>(12, (RING_KIB * 1024 - sizeof(Staging)) / sizeof(Slot)))
struct Shared {
  Slot slots[SLOTS];
  Staging staging;
  Barriers<SLOTS> barriers;
};
EXPORT(SHARED_BYTES, sizeof(Shared))

EXPORT(PART_BYTES, SHARERS * sizeof(Part))

// A block beyond the last row or column of tiles still loads its share, but stores nothing.
__forceinline__ Place corner_of(Place place, int rank) {
  return {(place.row * CLUSTER_M + rank % CLUSTER_M) * TILE_M,
          (place.col * CLUSTER_N + rank / CLUSTER_M) * TILE_N};
}

__forceinline__ int rank() { return SHARERS > 1 ? ptx::cluster_rank() : 0; }

__forceinline__ void produce(Shared& shared, const Maps& maps, const Epilogue& epilogue,
                             Scheduler scheduler, const TileGrid& grid, int prefetch_steps) {
  Producer<SLOTS> producer{shared.slots, shared.barriers};
  bool first = true;
  for (Work work; scheduler.next(work); first = false) {
    const Place place = grid.place(work.tile), corner = corner_of(place, rank());
    const Sources sources(maps, corner.row, corner.col, epilogue.m, epilogue.n);
    if (first) {
      const int end = smaller(work.k_begin + prefetch_steps, work.k_end);
      prefetch(sources, work.k_begin, end, place, grid.down, grid.across);
      ptx::griddepcontrol_wait();
    }
    producer.load(sources, work.k_begin, work.k_end);
  }
  if (SHARERS > 1) producer.drain();
}

__forceinline__ void consume(Shared& shared, TileStore store, Part* parts, int m,
                             Scheduler scheduler, const TileGrid& grid, int warp) {
  // On the last tile, the first consumer takes this many steps before the others do, and then
  // stores while they multiply. A ring's worth or more would deadlock.
  constexpr int HEAD_START = CONSUMERS > 1 && !PROMOTES ? smaller(SLOTS - 1, 4) : 0;
  Consumer<SLOTS> consumer{shared.slots, shared.barriers, warp_row(warp, 0) / 64 * 64};
  Sums sums;
  Work next;
  bool more = scheduler.next(next);
  ptx::griddepcontrol_wait();
  if (LEAN && !Scheduler::CUTS) ptx::griddepcontrol_launch_dependents();
  while (more) {
    const Work work = next;
    const int steps = work.k_end - work.k_begin;
    consumer.step(sums, true);
    static_for<SLICES>([&](auto slice) {
      store.template slice<slice>();
      if (slice + 1 < steps) consumer.step(sums, false);
    });
    const Place corner = corner_of(grid.place(work.tile), rank());
    store.begin(corner);
    more = scheduler.next(next);

    const int turn = HEAD_START && !more ? steps - HEAD_START : 0;
#pragma unroll 1
    for (int step = SLICES + 1; step < steps; ++step) {
      if (step == turn && warp >= 4) ptx::bar_sync<1, 32 * CONSUMER_WARPS>();
      consumer.step(sums, false);
    }
    if (turn > SLICES && warp < 4) ptx::bar_arrive<1, 32 * CONSUMER_WARPS>();
    consumer.finish(sums);

    if (!more) ptx::griddepcontrol_launch_dependents();
    const bool whole = !Scheduler::CUTS || work.part == WHOLE;
    if (whole)
      store.store_first(sums);
    else
      parts[work.part * SHARERS + rank()].write(sums, warp, m - corner.row);
    if (!more) {
      if (whole) store.store_rest(sums);
      break;
    }
    store.hold_rest(sums, whole);
  }
  store.drain();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(OPERAND_MAPS, const __grid_constant__ TensorMap d,
         const __grid_constant__ Epilogue epilogue, Part* parts,
         const __grid_constant__ Division division, const __grid_constant__ TileGrid grid,
         int prefetch_steps) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  const Maps maps{{a, a_edge}, {b, b_edge}, {up, up_edge}};
  const Scheduler scheduler(division, blockIdx.x / SHARERS);
  const int warp = ptx::warp();

  if (warp == 0) shared.barriers.init();
  if (SHARERS > 1)
    ptx::cluster_sync_relaxed();  // no multicast may reach a barrier that is not yet initialised
  else
    __syncthreads();

  if (warp >= CONSUMER_WARPS) {
    if constexpr (SHIFTS_REGISTERS) ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
    if (warp == CONSUMER_WARPS && ptx::elect_one())
      produce(shared, maps, epilogue, scheduler, grid, prefetch_steps);
  } else {
    if constexpr (SHIFTS_REGISTERS) ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
    Staging& staging = shared.staging;
    const TileStore store(epilogue, d, staging.pieces[warp], staging.terms[warp], warp);
    consume(shared, store, parts, epilogue.m, scheduler, grid, warp);
  }
}

// Adds up the parts of the cut tiles, always in the same order, and finishes them. Four outputs are
// shared by 2^team_log2 threads, so that even a hundred parts take one round of loads.
EXPORT(REDUCE_THREADS, 128)
EXPORT(REDUCE_LOADS, 8)  // in flight, for each thread
EXPORT(REDUCE_ITEMS, Part::ITEMS)

extern "C" __global__ void __launch_bounds__(REDUCE_THREADS)
    reduce(const __grid_constant__ Epilogue epilogue, const Part* parts,
           const __grid_constant__ Division division, const __grid_constant__ TileGrid grid,
           int team_log2) {
  const unsigned warp = (blockIdx.x * REDUCE_THREADS + threadIdx.x) / 32, teams = 32 >> team_log2;
  const unsigned number = warp * teams + (ptx::lane() & (teams - 1));
  const int member = ptx::lane() >> (5 - team_log2), tile = number / Part::ITEMS;
  const int index = tile / SHARERS, rank = tile % SHARERS;
  const Part::Item item(number % Part::ITEMS);
  const Place corner = corner_of(grid.place(division.whole + index), rank);
  const Parts own = Scheduler::parts_of(division, index);
  const Part* first = parts + own.first * SHARERS + rank;
  const int count =
      item.col < TILE_N && corner.row + item.row / 16 * 16 < epilogue.m ? own.count : 0;
  ptx::griddepcontrol_launch_dependents();
  ptx::griddepcontrol_wait();

  float4 sums[WEIGHTS] = {};
#pragma unroll
  for (int w = 0; w < WEIGHTS; ++w) {
    for (int i = member; i < count; i += REDUCE_LOADS << team_log2) {
      float4 loaded[REDUCE_LOADS] = {};
#pragma unroll
      for (int j = 0; j < REDUCE_LOADS; ++j)
        if (const int at = i + (j << team_log2); at < count)
          loaded[j] = first[at * own.stride * SHARERS].read(item, w);
#pragma unroll
      for (int j = 0; j < REDUCE_LOADS; ++j) sums[w] += loaded[j];
    }
    for (int distance = teams; distance < 32; distance *= 2) {
      const auto other = [&](float x) { return __shfl_xor_sync(~0u, x, distance); };
      sums[w] += float4{other(sums[w].x), other(sums[w].y), other(sums[w].z), other(sums[w].w)};
    }
    sums[w] = Part::along_a_row(sums[w]);
  }
  if (member == 0 && count > 0)
    epilogue.finish_four(corner.row + item.row, corner.col + item.col, sums[0], sums[WEIGHTS - 1]);
}
