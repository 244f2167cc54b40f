// Stage 06: a cluster of blocks, one beside the other, needs the same tile of A. Each block loads
// its share, and TMA multicast delivers it to all of them, so A crosses L2 once for the cluster.
#include "gemm/piece.cuh"
#include "gemm/ring.cuh"
#include "problem.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

KNOB(BLOCK_N, 256)
KNOB(SLOTS, 4)
KNOB(CLUSTER, 2)
KNOB(PRODUCER_REGISTERS, 24)
KNOB(CONSUMER_REGISTERS, 240)
constexpr int CONSUMER_WARPS = 8;     // two warpgroups
EXPORT(BLOCK_M, 16 * CONSUMER_WARPS)  // a warpgroup's wgmma has 64 rows
EXPORT(BLOCK_K, 64)                   // one row of a tile is the swizzle's 128 bytes
EXPORT(A_SHARE, BLOCK_M / CLUSTER)    // the rows of A's tile that one block loads
EXPORT(THREADS, 32 * CONSUMER_WARPS + 128)
static_assert(PRODUCER_REGISTERS + 2 * CONSUMER_REGISTERS <= 504, "setmaxnreg would wait forever");
static_assert(BLOCK_M % (8 * CLUSTER) == 0, "a share of A is whole swizzle patterns of 8 rows");
static_assert(SLOTS >= 2, "a slot is released only after the next one is in use");

struct alignas(1024) Slot {
  Element a[BLOCK_M][BLOCK_K], b[BLOCK_N][BLOCK_K];
};
struct Shared {
  Slot slots[SLOTS];
  Piece<Output> pieces[CONSUMER_WARPS];
  ptx::Mbarrier full[SLOTS];   // TMA has written the slot
  ptx::Mbarrier empty[SLOTS];  // every consumer warp of the cluster has read it
};
EXPORT(SHARED_BYTES, sizeof(Shared))
static_assert(sizeof(Shared) <= 227 * 1024, "the ring does not fit: lower SLOTS or BLOCK_N");

__forceinline__ void produce(Shared& shared, const TensorMap& a, const TensorMap& b, int row,
                             int col, int steps) {
  const int share = ptx::cluster_rank() * A_SHARE;
  RingPosition<SLOTS> at;
  for (int step = 0; step < steps; ++step, at.advance()) {
    Slot& slot = shared.slots[at.slot];
    shared.empty[at.slot].wait(at.parity ^ 1);            // passes at once on the first lap
    shared.full[at.slot].arrive_expect_tx(sizeof(Slot));  // the peers' shares land here too
    ptx::tma_load_multicast(slot.a[share], a, step * BLOCK_K, row + share, shared.full[at.slot],
                            (1 << CLUSTER) - 1);
    ptx::tma_load(slot.b, b, step * BLOCK_K, col, shared.full[at.slot]);
  }
  // A block must not exit while a peer can still signal it, so wait for every slot's last release.
  for (int slot = 0; slot < SLOTS; ++slot, at.advance()) shared.empty[at.slot].wait(at.parity ^ 1);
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

// Every block's producer writes into this block's slot, so every one of them must be told.
__forceinline__ void release(Shared& shared, int slot) {
  if (ptx::lane() < CLUSTER) shared.empty[slot].arrive_in_block(ptx::lane());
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
  release(shared, previous);
  shared.pieces[warp].store(acc, d, row + 16 * warp, col);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Output* d, int m,
         int n, int k, int64_t d_pitch) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  // A block beyond the last column of tiles still takes part: it loads zeros and stores nothing.
  const int tiles_down = ceil_div(m, BLOCK_M), steps = ceil_div(k, BLOCK_K);
  const int cluster = blockIdx.x / CLUSTER, row = cluster % tiles_down * BLOCK_M;
  const int col = (cluster / tiles_down * CLUSTER + ptx::cluster_rank()) * BLOCK_N;
  const int warp = ptx::warp();

  if (threadIdx.x == 0) {
    for (int slot = 0; slot < SLOTS; ++slot) {
      shared.full[slot].init(1);
      shared.empty[slot].init(CLUSTER * CONSUMER_WARPS);
    }
    ptx::fence_mbarrier_init();
  }
  ptx::cluster_sync_relaxed();  // no multicast may reach a barrier that is not yet initialised

  if (warp >= CONSUMER_WARPS) {
    ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(shared, a, b, row, col, steps);
  } else {
    ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
    consume(shared, {d, d_pitch, m, n}, row, col, steps, warp);
  }
}
