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
#include "tile_store.cuh"

using Scheduler = Either<SCHEDULE == 0, DataParallel, Either<SCHEDULE == 1, SplitK, StreamK>>;

constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 24 : 32;
constexpr int CONSUMER_REGISTERS = CONSUMERS == 2 ? 240 : 160;
static_assert(CONSUMERS <= 3 && WGMMAS <= 2 &&
                  SUM_REGISTERS <= CONSUMER_REGISTERS - 32 + (CONSUMERS == 1) * 64,
              "the sums do not fit in the registers: use a smaller tile");
static_assert(BLOCK_M >= 64, "every row of a wgmma is stored: use the skinny kernel");
EXPORT(THREADS, 32 * CONSUMER_WARPS + 128)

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

constexpr int PART_FLOATS = BLOCK_M * BLOCK_N;
EXPORT(PART_BYTES, SHARERS * PART_FLOATS * sizeof(float))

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

__forceinline__ void consume(Shared& shared, TileStore store, float* parts, int m,
                             Scheduler scheduler, const TileGrid& grid, int lead_steps, int warp) {
  // On the last tile, the first consumer takes this many steps before the others do, and then
  // stores while they multiply. A ring's worth or more would deadlock.
  constexpr int HEAD_START = CONSUMERS > 1 && !PROMOTES ? smaller(SLOTS - 1, 4) : 0;
  Consumer<SLOTS> consumer{shared.slots, shared.barriers, warp_row(warp, 0) / 64 * 64};
  Sums sums;
  Work next;
  bool more = scheduler.next(next);
  ptx::griddepcontrol_wait();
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
      if (!more && step >= steps - lead_steps) ptx::griddepcontrol_launch_dependents();
      consumer.step(sums, false);
    }
    if (turn > SLICES && warp < 4) ptx::bar_arrive<1, 32 * CONSUMER_WARPS>();
    consumer.finish(sums);

    if (!more) ptx::griddepcontrol_launch_dependents();
    const bool whole = !Scheduler::CUTS || work.part == WHOLE;
    if (whole)
      store.store_first(sums);
    else
      write_sums<BLOCK_N>(parts + (work.part * SHARERS + rank()) * PART_FLOATS, sums, warp,
                          m - corner.row);
    if (!more) {
      if (whole) store.store_rest(sums);
      break;
    }
    store.hold_rest(sums, whole);
  }
  store.drain();
}

extern "C" __global__ void __launch_bounds__(THREADS, RING_KIB > 108 ? 1 : 2)
    gemm(OPERAND_MAPS, const __grid_constant__ TensorMap d,
         const __grid_constant__ Epilogue epilogue, float* parts,
         const __grid_constant__ Division division, const __grid_constant__ TileGrid grid,
         const Overlap overlap) {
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
    if constexpr (CONSUMERS > 1) ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
    if (warp == CONSUMER_WARPS && ptx::elect_one())
      produce(shared, maps, epilogue, scheduler, grid, overlap.prefetch_steps);
  } else {
    if constexpr (CONSUMERS > 1) ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
    Staging& staging = shared.staging;
    const TileStore store(epilogue, d, staging.pieces[warp], staging.terms[warp], warp);
    consume(shared, store, parts, epilogue.m, scheduler, grid, overlap.lead_steps, warp);
  }
}

// Adds up the parts of the cut tiles, always in the same order, and finishes them. Four outputs are
// shared by 2^team_log2 threads, so that even a hundred parts take one round of loads.
EXPORT(REDUCE_THREADS, 256)
EXPORT(REDUCE_LOADS, 8)  // in flight, for each thread

extern "C" __global__ void __launch_bounds__(REDUCE_THREADS)
    reduce(const __grid_constant__ Epilogue epilogue, const float* parts,
           const __grid_constant__ Division division, const __grid_constant__ TileGrid grid,
           int team_log2) {
  constexpr int WARPS_A_TILE = TILE_M * TILE_N / 4 / 32;
  const unsigned warp = (blockIdx.x * REDUCE_THREADS + threadIdx.x) / 32, teams = 32 >> team_log2;
  const int tile = (warp >> team_log2) / WARPS_A_TILE, index = tile / SHARERS,
            rank = tile % SHARERS;
  const int member = ptx::lane() >> (5 - team_log2);
  const int first =
      4 * ((warp - (tile * WARPS_A_TILE << team_log2)) * teams + (ptx::lane() & (teams - 1)));
  const int r = first / TILE_N, c = first % TILE_N;
  ptx::griddepcontrol_launch_dependents();
  if (division.whole + index >= division.tiles) return;
  const Place corner = corner_of(grid.place(division.whole + index), rank);
  const Parts own = Scheduler::parts_of(division, index);
  const float* part = parts + (own.first * SHARERS + rank) * PART_FLOATS + r * BLOCK_N + c;
  const int stride = own.stride * SHARERS * PART_FLOATS;
  const int count = corner.row + r < epilogue.m && corner.col + c < epilogue.n ? own.count : 0;
  ptx::griddepcontrol_wait();

  float4 sums[WEIGHTS] = {};
#pragma unroll
  for (int w = 0; w < WEIGHTS; ++w) {
    for (int i = member; i < count; i += REDUCE_LOADS << team_log2) {
      float4 loaded[REDUCE_LOADS] = {};
#pragma unroll
      for (int j = 0; j < REDUCE_LOADS; ++j)
        if (const int at = i + (j << team_log2); at < count)
          loaded[j] = *(const float4*)(part + at * stride + w * TILE_N);
#pragma unroll
      for (int j = 0; j < REDUCE_LOADS; ++j) sums[w] += loaded[j];
    }
    for (int distance = teams; distance < 32; distance *= 2) {
      const auto other = [&](float x) { return __shfl_xor_sync(~0u, x, distance); };
      sums[w] += float4{other(sums[w].x), other(sums[w].y), other(sums[w].z), other(sums[w].w)};
    }
  }
  if (member == 0) epilogue.finish_four(corner.row + r, corner.col + c, sums[0], sums[WEIGHTS - 1]);
}
