// Stage 04: one thread asks TMA for whole tiles, and a ring of slots guarded by mbarriers takes the
// place of __syncthreads. The warps multiply with ldmatrix and mma.sync, which can follow a swizzle.
#include "gemm/piece.cuh"
#include "problem.cuh"
#include "ptx/tma.cuh"

KNOB(BLOCK_M, 128)
KNOB(BLOCK_N, 256)
KNOB(SLOTS, 4)
EXPORT(BLOCK_K, 64)  // one row of a tile is the swizzle's 128 bytes
constexpr int WARP_TILE = 64, WARPS = BLOCK_M / WARP_TILE * (BLOCK_N / WARP_TILE);
EXPORT(THREADS, 32 * WARPS)
static_assert(BLOCK_M % WARP_TILE == 0 && BLOCK_N % WARP_TILE == 0, "a warp owns 64x64 outputs");
static_assert(SLOTS >= 2, "one slot is filled while another is read");

struct alignas(1024) Slot {
  Element a[BLOCK_M][BLOCK_K], b[BLOCK_N][BLOCK_K];
};
struct Shared {
  Slot slots[SLOTS];
  Piece<Output> pieces[WARPS];
  ptx::Mbarrier full[SLOTS];   // TMA has written the slot
  ptx::Mbarrier empty[SLOTS];  // every warp has read it
};
EXPORT(SHARED_BYTES, sizeof(Shared))
static_assert(sizeof(Shared) <= 227 * 1024, "the ring does not fit: lower SLOTS or BLOCK_N");

struct RingPosition {
  int slot = 0;
  int parity = 0;  // of the lap: it tells this use of a slot's barrier from the one before

  __forceinline__ void advance() {
    if (++slot == SLOTS) slot = 0, parity ^= 1;
  }
};

// TMA stores a row's 16-byte chunk c at c ^ (row % 8), so eight rows at one k share no bank.
__forceinline__ const Element* swizzled(const Element (*tile)[BLOCK_K], int row, int chunk) {
  return &tile[row][(chunk ^ row % 8) * 8];
}

__forceinline__ void produce(Shared& shared, RingPosition& at, const TensorMap& a,
                             const TensorMap& b, int row, int col, int step) {
  Slot& slot = shared.slots[at.slot];
  shared.empty[at.slot].wait(at.parity ^ 1);  // passes at once on the first lap
  shared.full[at.slot].arrive_expect_tx(sizeof(Slot));
  ptx::tma_load(slot.a, a, step * BLOCK_K, row, shared.full[at.slot]);
  ptx::tma_load(slot.b, b, step * BLOCK_K, col, shared.full[at.slot]);
  at.advance();
}

__forceinline__ void consume(Shared& shared, RingPosition& at, float (&acc)[4][32], int warp_row,
                             int warp_col) {
  const Slot& slot = shared.slots[at.slot];
  const int lane = ptx::lane();
  shared.full[at.slot].wait(at.parity);
#pragma unroll
  for (int chunk = 0; chunk < BLOCK_K / 8; chunk += 2) {
    uint32_t a[4][4], b[4][4];  // four 16x16 fragments of each
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      ptx::ldmatrix_x4(a[i], swizzled(slot.a + warp_row + 16 * i, lane % 16, chunk + lane / 16));
      ptx::ldmatrix_x4(b[i], swizzled(slot.b + warp_col + 16 * i, lane % 8 + lane / 16 * 8,
                                      chunk + lane / 8 % 2));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < 8; ++j)
        ptx::mma_m16n8k16<Element>(&acc[i][4 * j], a[i], b[j / 2][j % 2 * 2],
                                   b[j / 2][j % 2 * 2 + 1]);
    }
  }
  ptx::fence_proxy_async();  // TMA's next write must not overtake these reads
  __syncwarp();
  if (lane == 0) shared.empty[at.slot].arrive();
  at.advance();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Output* d, int m,
         int n, int k, int64_t d_pitch) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  const int tiles_down = ceil_div(m, BLOCK_M), steps = ceil_div(k, BLOCK_K);
  const int row = blockIdx.x % tiles_down * BLOCK_M, col = blockIdx.x / tiles_down * BLOCK_N;
  const int warp = ptx::warp();
  const int warp_row = warp / (BLOCK_N / WARP_TILE) * WARP_TILE;
  const int warp_col = warp % (BLOCK_N / WARP_TILE) * WARP_TILE;

  if (threadIdx.x == 0) {
    for (int slot = 0; slot < SLOTS; ++slot) {
      shared.full[slot].init(1);
      shared.empty[slot].init(WARPS);
    }
    ptx::fence_mbarrier_init();
  }
  __syncthreads();

  // The loads run SLOTS - 1 steps ahead of the multiplies.
  float acc[4][32] = {};
  RingPosition filling, reading;
  for (int step = 1 - SLOTS; step < steps; ++step) {
    const int ahead = step + SLOTS - 1;
    if (threadIdx.x == 0 && ahead < steps) produce(shared, filling, a, b, row, col, ahead);
    __syncwarp();  // ldmatrix and mma.sync need lane 0 back
    if (step >= 0) consume(shared, reading, acc, warp_row, warp_col);
  }

#pragma unroll
  for (int i = 0; i < 4; ++i)
    shared.pieces[warp].store(acc[i], {d, d_pitch, m, n}, row + warp_row + 16 * i, col + warp_col);
}
