// Stage 08: when there are too few tiles for the SMs, cut them along K. Each block sums its stretch
// into a workspace, and a second kernel adds the parts in a fixed order, so the bits repeat.
#include "gemm/piece.cuh"
#include "gemm/ring.cuh"
#include "problem.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"
#include "stretches.cuh"

KNOB(BLOCK_N, 256)
KNOB(SLOTS, 4)
KNOB(SCHEDULE, 2)  // 0 data-parallel, 1 split-K, 2 stream-K: only stage.py reads it
KNOB(PRODUCER_REGISTERS, 40)
KNOB(CONSUMER_REGISTERS, 232)
constexpr int CONSUMER_WARPS = 8;     // two warpgroups
EXPORT(BLOCK_M, 16 * CONSUMER_WARPS)  // a warpgroup's wgmma has 64 rows
EXPORT(BLOCK_K, 64)                   // one row of a tile is the swizzle's 128 bytes
EXPORT(THREADS, 32 * CONSUMER_WARPS + 128)
static_assert(PRODUCER_REGISTERS + 2 * CONSUMER_REGISTERS <= 504, "setmaxnreg would wait forever");
static_assert(SLOTS >= 2, "a slot is released only after the next one is in use");

struct alignas(1024) Slot {
  Element a[BLOCK_M][BLOCK_K], b[BLOCK_N][BLOCK_K];
};
struct Shared {
  Slot slots[SLOTS];
  Piece<Output> pieces[CONSUMER_WARPS];
  ptx::Mbarrier full[SLOTS];   // TMA has written the slot
  ptx::Mbarrier empty[SLOTS];  // every consumer warp has read it
};
EXPORT(SHARED_BYTES, sizeof(Shared))
static_assert(sizeof(Shared) <= 227 * 1024, "the ring does not fit: lower SLOTS or BLOCK_N");

using Part = float[BLOCK_M][BLOCK_N];
EXPORT(PART_BYTES, sizeof(Part))

__forceinline__ int2 corner_of(int tile, int m) {
  const int tiles_down = ceil_div(m, BLOCK_M);
  return {tile / tiles_down * BLOCK_N, tile % tiles_down * BLOCK_M};
}

__forceinline__ void produce(Shared& shared, const TensorMap& a, const TensorMap& b, int m,
                             const Division& division) {
  RingPosition<SLOTS> at;  // carried from stretch to stretch
  for (Stretch own = division.first(blockIdx.x); own.exists();
       own = division.after(own, blockIdx.x)) {
    const auto [col, row] = corner_of(own.tile, m);
    for (int step = own.k_begin; step < own.k_end; ++step, at.advance()) {
      Slot& slot = shared.slots[at.slot];
      shared.empty[at.slot].wait(at.parity ^ 1);  // passes at once on the first lap
      shared.full[at.slot].arrive_expect_tx(sizeof(Slot));
      ptx::tma_load(slot.a, a, step * BLOCK_K, row, shared.full[at.slot]);
      ptx::tma_load(slot.b, b, step * BLOCK_K, col, shared.full[at.slot]);
    }
  }
}

// Starts one slot's batch of wgmma. The hardware applies the swizzle to the addresses that it
// forms, so moving along K is a plain offset.
__forceinline__ void multiply(float (&acc)[BLOCK_N / 2], const Slot& slot, int warp, bool first) {
  const auto a = ptx::OperandDescriptor::swizzled(slot.a[warp / 4 * 64]);
  const auto b = ptx::OperandDescriptor::swizzled(slot.b);
  ptx::wgmma_fence(acc);
#pragma unroll
  for (int k = 0; k < BLOCK_K; k += 16) {
    const int bytes = k * sizeof(Element);
    ptx::wgmma<Element>(acc, a.advanced(bytes), b.advanced(bytes), !first || k > 0);
  }
  ptx::wgmma_commit();
}

__forceinline__ void release(Shared& shared, int slot) {
  if (ptx::lane() == 0) shared.empty[slot].arrive();
}

// In fp32: parts that were rounded to 16 bits would lose what cancels between them.
__forceinline__ void write_part(Part& part, const float (&acc)[BLOCK_N / 2], int warp) {
  const int row = 16 * warp + ptx::lane() / 4, col = ptx::lane() % 4 * 2;
#pragma unroll
  for (int i = 0; i < BLOCK_N / 2; i += 2)
    *(float2*)&part[row + i % 4 * 4][col + i / 4 * 8] = {acc[i], acc[i + 1]};
}

__forceinline__ void consume(Shared& shared, const Rows<Output>& d, Part* parts,
                             const Division& division, int warp) {
  float acc[BLOCK_N / 2];
  RingPosition<SLOTS> at;  // carried from stretch to stretch
  for (Stretch own = division.first(blockIdx.x); own.exists();
       own = division.after(own, blockIdx.x)) {
    int previous = 0;
    for (int step = own.k_begin; step < own.k_end; ++step, at.advance()) {
      shared.full[at.slot].wait(at.parity);
      multiply(acc, shared.slots[at.slot], warp, step == own.k_begin);
      ptx::wgmma_wait<1>(acc);  // this batch keeps the tensor cores busy; the one before is done
      if (step > own.k_begin) release(shared, previous);
      previous = at.slot;
    }
    ptx::wgmma_wait<0>(acc);
    release(shared, previous);
    const auto [col, row] = corner_of(own.tile, d.rows);
    if (own.k_end - own.k_begin == division.steps)
      shared.pieces[warp].store(acc, d, row + 16 * warp, col);
    else
      write_part(parts[division.part(blockIdx.x, own.tile)], acc, warp);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Output* d, int m,
         int n, int64_t d_pitch, Part* parts, const __grid_constant__ Division division) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  const int warp = ptx::warp();

  if (threadIdx.x == 0) {
    for (int slot = 0; slot < SLOTS; ++slot) {
      shared.full[slot].init(1);
      shared.empty[slot].init(CONSUMER_WARPS);
    }
    ptx::fence_mbarrier_init();
  }
  __syncthreads();

  if (warp >= CONSUMER_WARPS) {
    ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(shared, a, b, m, division);
  } else {
    ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
    consume(shared, {d, d_pitch, m, n}, parts, division, warp);
  }
}

// A second kernel, not a wait inside the first: a block that waits for another deadlocks if that
// one is not resident, which a second stream can bring about. A block adds four rows of one tile.
extern "C" __global__ void __launch_bounds__(BLOCK_N)
    reduce(Output* d, int m, int n, int64_t d_pitch, const Part* parts, Division division) {
  const int tile = blockIdx.x / (BLOCK_M / 4);
  const int r = blockIdx.x % (BLOCK_M / 4) * 4 + threadIdx.x * 4 / BLOCK_N,
            c = threadIdx.x * 4 % BLOCK_N;
  const auto [col, row] = corner_of(tile, m);
  const int first = division.block_of(tile, 0), last = division.block_of(tile, division.steps - 1);
  if (first == last || row + r >= m) return;

  float sums[4] = {};
#pragma unroll 8
  for (int block = first; block <= last; ++block) {
    const float4 part = *(const float4*)&parts[division.part(block, tile)][r][c];
    sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (col + c + i < n) d[(row + r) * d_pitch + col + c + i] = ptx::from_float<Output>(sums[i]);
}
