// Stage 09: the bias and the activation are applied to the sums while they are still in registers.
// A finished tile is held as fp32, so that this work, like the store, hides behind the next tile.
#include "gemm/piece.cuh"
#include "gemm/ring.cuh"
#include "gemm/tile_order.cuh"
#include "problem.cuh"
#include "ptx/griddepcontrol.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

KNOB(BLOCK_N, 192)  // narrower than stage 07's, to leave registers for a whole second tile
KNOB(SLOTS, 5)
KNOB(DEFER, 1)  // 0 runs the epilogue at the end of its own tile, with the tensor cores idle
KNOB(CLUSTER, 2)
KNOB(GROUP_ROWS, 8)  // see gemm/tile_order.cuh; 1 is row by row
KNOB(PRODUCER_REGISTERS, 24)
KNOB(CONSUMER_REGISTERS, 240)
constexpr int CONSUMER_WARPS = 8;     // two warpgroups
EXPORT(BLOCK_M, 16 * CONSUMER_WARPS)  // a warpgroup's wgmma has 64 rows
EXPORT(BLOCK_K, 64)                   // one row of a tile is the swizzle's 128 bytes
EXPORT(B_SHARE, BLOCK_N / CLUSTER)    // the rows of B's tile that one block loads
EXPORT(THREADS, 32 * CONSUMER_WARPS + 128)
static_assert(PRODUCER_REGISTERS + 2 * CONSUMER_REGISTERS <= 504, "setmaxnreg would wait forever");
static_assert(BLOCK_N % (8 * CLUSTER) == 0, "a share of B is whole swizzle patterns of 8 rows");
static_assert(BLOCK_N % PIECE_COLS == 0, "the tile is stored in pieces of 64 columns");
static_assert(SLOTS >= 2, "a slot is released only after the next one is in use");

struct alignas(1024) Slot {
  Element a[BLOCK_M][BLOCK_K], b[BLOCK_N][BLOCK_K];
};
struct Shared {
  Slot slots[SLOTS];
  Piece<Output> pieces[CONSUMER_WARPS];
  alignas(8) float bias[CONSUMER_WARPS][BLOCK_N];
  ptx::Mbarrier full[SLOTS];   // TMA has written the slot
  ptx::Mbarrier empty[SLOTS];  // every consumer warp of the cluster has read it
};
EXPORT(SHARED_BYTES, sizeof(Shared))
static_assert(sizeof(Shared) <= 227 * 1024, "the ring does not fit: lower SLOTS or BLOCK_N");

using Tiles = TileOrder<CLUSTER * BLOCK_M, BLOCK_N, GROUP_ROWS>;

__forceinline__ void produce(Shared& shared, const TensorMap& a, const TensorMap& b, Tiles tiles,
                             int steps) {
  const int share = ptx::cluster_rank() * B_SHARE;
  RingPosition<SLOTS> at;  // carried from tile to tile
  Corner tile;
  tiles.next(tile);
  // All the work so far overlapped the kernel before.
  ptx::griddepcontrol_wait();
  do {
    const int row = tile.row + ptx::cluster_rank() * BLOCK_M, col = tile.col;
    for (int step = 0; step < steps; ++step, at.advance()) {
      Slot& slot = shared.slots[at.slot];
      shared.empty[at.slot].wait(at.parity ^ 1);            // passes at once on the first lap
      shared.full[at.slot].arrive_expect_tx(sizeof(Slot));  // the peers' shares land here too
      ptx::tma_load(slot.a, a, step * BLOCK_K, row, shared.full[at.slot]);
      ptx::tma_load_multicast(slot.b[share], b, step * BLOCK_K, col + share, shared.full[at.slot],
                              (1 << CLUSTER) - 1);
    }
  } while (tiles.next(tile));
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

// Early, and into shared memory: a global load in the midst of a slice would outlast the step.
__forceinline__ void fetch_bias(float* staged, const Bias* bias, int col, int n) {
  __syncwarp();  // every lane has finished with the previous tile's
#pragma unroll
  for (int c = 0; c < BLOCK_N; c += 32)
    staged[c + ptx::lane()] = ptx::to_float(bias[smaller(col + c + ptx::lane(), n - 1)]);
  __syncwarp();
}

// A warp's 16 rows of a finished tile, as raw sums. They are finished in slices of 32 columns: GELU
// on more would outlast one step's multiplies.
constexpr int SLICE_COLS = 32, SLICES = BLOCK_N / SLICE_COLS;
struct HeldTile {
  float sums[BLOCK_N / 2];
  int row = -1, col = 0;

  __forceinline__ void hold(const float (&acc)[BLOCK_N / 2], int first_row, int first_col) {
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; ++i) sums[i] = acc[i];
    row = first_row, col = first_col;
  }

  __forceinline__ void finish(int slice, const float* bias, Piece<Output>& piece,
                              const Rows<Output>& d) {
    if (row < 0) return;  // no tile is held
#pragma unroll
    for (int j = 0; j < SLICE_COLS / 2; ++j) {
      const int i = slice * SLICE_COLS / 2 + j, c = i / 4 * 8 + ptx::lane() % 4 * 2 + i % 2;
      sums[i] = activate<ACTIVATION, /*QUICK=*/true>(HAS_BIAS ? sums[i] + bias[c] : sums[i]);
    }
    if (slice % 2 == 0) return;  // a piece is two slices
    PackedPiece<Output> packed;
    packed.pack(&sums[slice / 2 * PIECE_COLS / 2]);  // the only rounding
    piece.fill(packed);
    piece.copy_to(d, row, col + slice / 2 * PIECE_COLS);
  }

  __forceinline__ void finish_all(const float* bias, Piece<Output>& piece, const Rows<Output>& d) {
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice) finish(slice, bias, piece, d);
    row = -1;
  }
};

// A named barrier is a __syncthreads for only some threads, here the consumers'. It opens when that
// many have come: with bar_sync a warp comes and waits, and with bar_arrive it comes and goes on.
constexpr int TURN_BARRIER = 1;  // 0 is the one that __syncthreads uses

__forceinline__ void consume(Shared& shared, const Bias* bias, const Rows<Output>& d, Tiles tiles,
                             int steps, int warp) {
  float acc[BLOCK_N / 2];
  RingPosition<SLOTS> at;  // carried from tile to tile
  int previous = 0;
  const auto take_step = [&](int step) {
    shared.full[at.slot].wait(at.parity);
    multiply(acc, shared.slots[at.slot], warp, step == 0);
    ptx::wgmma_wait<1>(acc);  // this batch keeps the tensor cores busy; the one before is done
    if (step > 0) release(shared, previous);
    previous = at.slot;
    at.advance();
  };

  ptx::griddepcontrol_wait();  // the kernel before may have written the bias
  HeldTile held;
  for (Corner tile; tiles.next(tile);) {
#pragma unroll  // a run-time index would move `held` from registers to memory
    for (int step = 0; step < SLICES; ++step) {
      if (step == 0 || step < steps) take_step(step);
      if (DEFER) held.finish(step, shared.bias[warp], shared.pieces[warp], d);
    }
    if (HAS_BIAS) fetch_bias(shared.bias[warp], bias, tile.col, d.cols);
    // The store of a block's final tile has no next tile to hide behind, so the warpgroups take its
    // closing steps in turn. The second pauses at step `turn` until the first has issued them all,
    // and then multiplies while the first stores. The pause keeps one slot from being refilled, so
    // a lead of more than SLOTS - 1 steps would deadlock.
    const int turn = tiles.finished() ? steps - (SLOTS - 1) : 0;
#pragma unroll 1
    for (int step = SLICES; step < steps; ++step) {
      if (step == turn && warp >= 4) ptx::bar_sync<TURN_BARRIER, 32 * CONSUMER_WARPS>();
      take_step(step);
    }
    if (turn >= SLICES && warp < 4) ptx::bar_arrive<TURN_BARRIER, 32 * CONSUMER_WARPS>();
    ptx::wgmma_wait<0>(acc);
    release(shared, previous);
    held.hold(acc, tile.row + ptx::cluster_rank() * BLOCK_M + 16 * warp, tile.col);
    if (!DEFER) held.finish_all(shared.bias[warp], shared.pieces[warp], d);
  }
  ptx::griddepcontrol_launch_dependents();
  if (DEFER) held.finish_all(shared.bias[warp], shared.pieces[warp], d);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const Bias* bias,
         Output* d, int m, int n, int k, int64_t d_pitch) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  // A block below the last row of tiles still takes part: it loads zeros and stores nothing.
  const Tiles tiles(m, n, blockIdx.x / CLUSTER, gridDim.x / CLUSTER);
  const int steps = ceil_div(k, BLOCK_K);
  const int warp = ptx::warp();

  if (threadIdx.x == 0) {
    for (int slot = 0; slot < SLOTS; ++slot) {
      shared.full[slot].init(1);
      shared.empty[slot].init(CLUSTER * CONSUMER_WARPS);
    }
    ptx::fence_mbarrier_init();
    ptx::prefetch_tensormap(a);
    ptx::prefetch_tensormap(b);
  }
  ptx::cluster_sync_relaxed();  // no multicast may reach a barrier that is not yet initialised

  if (warp >= CONSUMER_WARPS) {
    ptx::setmaxnreg_dec<PRODUCER_REGISTERS>();
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(shared, a, b, tiles, steps);
  } else {
    ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
    consume(shared, bias, {d, d_pitch, m, n}, tiles, steps, warp);
  }
}
