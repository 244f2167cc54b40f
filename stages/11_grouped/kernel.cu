// Stage 11: A's rows come in groups, and each group has a weight of its own. Only the GPU knows the
// groups' sizes, so each block reads them to find its tile.
#include "gemm/piece.cuh"
#include "gemm/ring.cuh"
#include "problem.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

KNOB(BLOCK_N, 256)
KNOB(SLOTS, 4)
KNOB(PRODUCER_REGISTERS, 24)
KNOB(CONSUMER_REGISTERS, 240)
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

struct RowTile {
  int group, row, group_end;
};

// Counts off `index` tiles, group by group. The rows after the last group are one group more, and
// an index beyond even those gives a row that is not before its group's end.
__forceinline__ RowTile find_row_tile(int index, const int* offsets, int groups, int m) {
  int start = 0;
  for (int group = 0; group < groups; ++group) {
    const int end = smaller(larger(offsets[group], start), m);  // whatever the offsets hold
    const int tiles = ceil_div(end - start, BLOCK_M);
    if (index < tiles) return {group, start + index * BLOCK_M, end};
    index -= tiles, start = end;
  }
  return {groups, start + smaller(index, ceil_div(m - start, BLOCK_M)) * BLOCK_M, m};
}

__forceinline__ void produce(Shared& shared, const TensorMap& a, const TensorMap& b, int group,
                             int row, int col, int steps) {
  RingPosition<SLOTS> at;
  for (int step = 0; step < steps; ++step, at.advance()) {
    Slot& slot = shared.slots[at.slot];
    shared.empty[at.slot].wait(at.parity ^ 1);  // passes at once on the first lap
    shared.full[at.slot].arrive_expect_tx(sizeof(Slot));
    ptx::tma_load(slot.a, a, step * BLOCK_K, row, shared.full[at.slot]);
    ptx::tma_load(slot.b, b, {step * BLOCK_K, col, group}, shared.full[at.slot]);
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

__forceinline__ void consume(Shared& shared, const Rows<Output>& d, int row, int col, int steps,
                             int warp) {
  float acc[BLOCK_N / 2];
  RingPosition<SLOTS> at;
  int previous = 0;
  for (int step = 0; step < steps; ++step, at.advance()) {
    shared.full[at.slot].wait(at.parity);
    multiply(acc, shared.slots[at.slot], warp, step == 0);
    ptx::wgmma_wait<1>(acc);  // this batch keeps the tensor cores busy; the one before is done
    if (step > 0) release(shared, previous);
    previous = at.slot;
  }
  ptx::wgmma_wait<0>(acc);
  if (steps == 0) {  // not before the loop, where it would serialise the wgmmas (note C7515)
#pragma unroll
    for (float& sum : acc) sum = 0;
  }
  shared.pieces[warp].store(acc, d, row + 16 * warp, col);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Output* d, int m,
         int n, int k, int64_t d_pitch, const int* offsets, int groups) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  // Across first, so that the blocks which run together share the weights of a few groups.
  const int tiles_across = ceil_div(n, BLOCK_N), col = blockIdx.x % tiles_across * BLOCK_N;
  const auto [group, row, group_end] = find_row_tile(blockIdx.x / tiles_across, offsets, groups, m);
  if (row >= group_end) return;  // the grid is for the worst case
  const int steps = group < groups ? ceil_div(k, BLOCK_K) : 0;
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
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(shared, a, b, group, row, col, steps);
  } else {
    ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
    consume(shared, {d, d_pitch, group_end, n}, row, col, steps, warp);
  }
}
