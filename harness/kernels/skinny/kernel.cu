// The production GEMM for problems with few tiles, above all for a small M.
//
// A block takes one tile, which may be as narrow as 8 so that every SM streams its share of the
// weights. Or a cluster takes one, each block a stretch of K, and they add up their sums through
// each other's shared memory: split-K with no workspace and no second kernel.
#include "base.cuh"

KNOB(BLOCK_M, 16)
KNOB(BLOCK_N, 32)
KNOB(CONSUMERS, 1)
KNOB(SPLITS, 1)
KNOB(SWAPPED, 0)     // puts M on wgmma's fine-grained side; see matmul/tile.cuh
KNOB(RING_KIB, 108)  // at most this, and the next launch can wait on the same SM
constexpr int CLUSTER_M = 1, CLUSTER_N = 1;  // its cluster shares sums, not loads

#include "matmul/epilogue.cuh"
#include "matmul/pipeline.cuh"
#include "ptx/griddepcontrol.cuh"

static_assert(WGMMAS == 1, "a consumer takes 64 rows");
EXPORT(THREADS, 32 * CONSUMER_WARPS + 32)
EXPORT(SLOTS, smaller<int>(32, RING_KIB * 1024 / sizeof(Slot)))
// The padding spreads the eight rows that a warp writes at once over the banks.
constexpr int SUM_PITCH = WEIGHTS * TILE_N + (SWAPPED ? 4 : WEIGHTS * TILE_N % 16 ? 0 : 8);

struct Shared {
  union {
    struct {
      Slot slots[SLOTS];
      uint8_t overrun[larger<int>(16, 64 * 128 - sizeof(Slot))];  // see Slot
    };
    alignas(16) float sums[TILE_M * SUM_PITCH];
  };
  Barriers<SLOTS> barriers;
};
EXPORT(SHARED_BYTES, sizeof(Shared))
static_assert(sizeof(Shared) <= 227 * 1024, "the ring does not fit: lower RING_KIB");

// With a row for each row of A, whichever way round the tile was computed.
__forceinline__ void write_sums(float* tile, const Sums& sums, int warp) {
  const int lane = ptx::lane();
#pragma unroll
  for (int j = 0; j < BLOCK_N / 2; j += 2) {
    const int left = warp_row(warp, 0) + j % 4 * 4 + lane / 4, right = j / 4 * 8 + lane % 4 * 2;
    if constexpr (SWAPPED) {
      tile[right * SUM_PITCH + left] = sums[0][j];
      tile[(right + 1) * SUM_PITCH + left] = sums[0][j + 1];
    } else if (left < TILE_M) {
      *(float2*)&tile[left * SUM_PITCH + right] = {sums[0][j], sums[0][j + 1]};
    }
  }
}

// In the order of the ranks, so that the bits repeat.
__forceinline__ float4 total(const float* sums, int own_rank) {
  const auto own = (const float4*)sums;
  const auto of = [&](int rank) {
    return rank == own_rank ? *own : ptx::load_from_block(own, rank);
  };
  float4 sum = of(0);
#pragma unroll
  for (int rank = 1; rank < SPLITS; ++rank) sum += of(rank);
  return sum;
}

// The threads of the whole cluster share the tile, four outputs at a time.
__forceinline__ void finish(const Shared& shared, const Epilogue& epilogue, int row, int col,
                            int rank) {
  constexpr int STRIDE = 4 * SPLITS * THREADS, AT_ONCE = smaller(ceil_div(TILE_M * TILE_N, STRIDE),
                                                                 larger(1, 8 / SPLITS / WEIGHTS));
  const int outputs = smaller(TILE_M, epilogue.m - row) * TILE_N;
  for (int first = 4 * (rank * THREADS + threadIdx.x); first < outputs; first += AT_ONCE * STRIDE) {
    float4 sums[AT_ONCE][WEIGHTS];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const unsigned at = first + i * STRIDE;
#pragma unroll
      for (int w = 0; w < WEIGHTS; ++w)
        if (at < outputs)
          sums[i][w] =
              total(&shared.sums[at / TILE_N * SUM_PITCH + w * TILE_N + at % TILE_N], rank);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const unsigned at = first + i * STRIDE;
      if (at < outputs)
        epilogue.finish_four(row + at / TILE_N, col + at % TILE_N, sums[i][0],
                             sums[i][WEIGHTS - 1]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    skinny(OPERAND_MAPS, const __grid_constant__ Epilogue epilogue, int steps, int prefetch_steps) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  const unsigned tile = blockIdx.x / SPLITS, tiles_down = ceil_div(epilogue.m, TILE_M);
  const Place place{int(tile % tiles_down), int(tile / tiles_down)};
  const int row = place.row * TILE_M, col = place.col * TILE_N;
  const int rank = blockIdx.x % SPLITS, warp = ptx::warp();
  const int k_begin = steps * rank / SPLITS, k_end = steps * (rank + 1) / SPLITS;
  const Sources sources({{a, a_edge}, {b, b_edge}, {up, up_edge}}, row, col, epilogue.m,
                        epilogue.n);

  if (warp == 0) shared.barriers.init();
  if (warp == CONSUMER_WARPS && ptx::elect_one())
    prefetch(sources, k_begin, smaller(k_begin + prefetch_steps, k_end), place, tiles_down,
             ceil_div(epilogue.n, TILE_N));
  __syncthreads();
  ptx::griddepcontrol_wait();
  // Not before the wait, or the launch after next would take the free places, two to an SM.
  if (RING_KIB <= 108) ptx::griddepcontrol_launch_dependents();

  if (warp == CONSUMER_WARPS) {
    if (ptx::elect_one())
      Producer<SLOTS>{shared.slots, shared.barriers}.load(sources, k_begin, k_end);
  } else {
    Consumer<SLOTS> consumer{shared.slots, shared.barriers, warp_row(warp, 0) / 64 * 64};
    Sums sums;
    consumer.step(sums, true);
#pragma unroll 1
    for (int step = k_begin + 1; step < k_end; ++step) consumer.step(sums, false);
    consumer.finish(sums);
    ptx::griddepcontrol_launch_dependents();
    ptx::bar_sync<1,
                  32 * CONSUMER_WARPS>();  // the sums overwrite the ring, which all must have read
    write_sums(shared.sums, sums, warp);
  }

  if (SPLITS > 1)
    ptx::cluster_sync();
  else
    __syncthreads();
  finish(shared, epilogue, row, col, rank);
  if (SPLITS > 1) ptx::cluster_sync_relaxed();  // a peer may still be reading our sums
}
