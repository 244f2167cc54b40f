// Stage 10: fp8 halves the bytes and doubles the rate, but wgmma then keeps only about 14 bits of its
// sum. Adding each step's sum into fp32 registers buys the accuracy back.
#include "gemm/piece.cuh"
#include "gemm/ring.cuh"
#include "problem.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"
#include "wgmma_fp16_sums.cuh"

KNOB(SLOTS, 4)
KNOB(FP16_SUMS, 0)  // for comparison: fp16 inputs, summed in fp16
KNOB(PRODUCER_REGISTERS, 24)
KNOB(CONSUMER_REGISTERS, 240)
constexpr int CONSUMER_WARPS = 8;  // two warpgroups
// Stage 05's tile on its side: a consumer's two halves can then share one set of short sums.
EXPORT(BLOCK_M, 256)
EXPORT(BLOCK_N, 128)
EXPORT(BLOCK_K, 128 / sizeof(Element))  // one row of a tile is the swizzle's 128 bytes
constexpr bool PROMOTES = sizeof(Element) == 1 && !FAST_ACCUM;
EXPORT(THREADS, 32 * CONSUMER_WARPS + 128)
static_assert(PRODUCER_REGISTERS + 2 * CONSUMER_REGISTERS <= 504, "setmaxnreg would wait forever");
static_assert(SLOTS >= 2, "a slot is released only after the next one is in use");

struct alignas(1024) Slot {
  Element a[BLOCK_M][BLOCK_K];
  ElementB b[BLOCK_N][BLOCK_K];
};
struct Shared {
  Slot slots[SLOTS];
  Piece<Either<sizeof(Output) == 2, Output, fp16>> pieces[CONSUMER_WARPS];
  ptx::Mbarrier full[SLOTS];   // TMA has written the slot
  ptx::Mbarrier empty[SLOTS];  // every consumer warp has read it
};
EXPORT(SHARED_BYTES, sizeof(Shared))
static_assert(sizeof(Shared) <= 227 * 1024, "the ring does not fit: lower SLOTS or BLOCK_N");

__forceinline__ void produce(Shared& shared, const TensorMap& a, const TensorMap& b, int row,
                             int col, int steps) {
  RingPosition<SLOTS> at;
  for (int step = 0; step < steps; ++step, at.advance()) {
    Slot& slot = shared.slots[at.slot];
    shared.empty[at.slot].wait(at.parity ^ 1);  // passes at once on the first lap
    shared.full[at.slot].arrive_expect_tx(sizeof(Slot));
    ptx::tma_load(slot.a, a, step * BLOCK_K, row, shared.full[at.slot]);
    ptx::tma_load(slot.b, b, step * BLOCK_K, col, shared.full[at.slot]);
  }
}

// Starts one slot's wgmmas for 64 rows. Each takes 32 bytes of K: 16 elements, or 32 of fp8.
template <class Sums>
__forceinline__ void multiply(Sums& sums, const Slot& slot, int row, bool first) {
  const auto a = ptx::OperandDescriptor::swizzled(slot.a[row]);
  const auto b = ptx::OperandDescriptor::swizzled(slot.b);
#pragma unroll
  for (int bytes = 0; bytes < 128; bytes += 32) {
    if constexpr (FP16_SUMS)
      wgmma_fp16_sums(sums, a.advanced(bytes), b.advanced(bytes), !first || bytes > 0);
    else
      ptx::wgmma<Element, ElementB>(sums, a.advanced(bytes), b.advanced(bytes),
                                    !first || bytes > 0);
  }
}

__forceinline__ void release(Shared& shared, int slot) {
  if (ptx::lane() == 0) shared.empty[slot].arrive();
}

// The whole of K is summed inside the tensor cores, as in stage 05.
template <class Sums>
__forceinline__ void sum_in_place(Shared& shared, Sums (&sums)[2], int row, int steps) {
  RingPosition<SLOTS> at;
  int previous = 0;
  for (int step = 0; step < steps; ++step, at.advance()) {
    shared.full[at.slot].wait(at.parity);
    ptx::wgmma_fence(sums);
    multiply(sums[0], shared.slots[at.slot], row, step == 0);
    multiply(sums[1], shared.slots[at.slot], row + 64, step == 0);
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>(sums);
    if (step > 0) release(shared, previous);
    previous = at.slot;
  }
  ptx::wgmma_wait<0>(sums);
}

// Only 128 of K are, and ordinary fp32 additions do the rest.
template <class Sums>
__forceinline__ void sum_promoted(Shared& shared, Sums (&acc)[2], int row, int steps) {
  RingPosition<SLOTS> at;
  for (int step = 0; step < steps; ++step, at.advance()) {
    shared.full[at.slot].wait(at.parity);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Sums part;
      ptx::wgmma_fence(part);
      multiply(part, shared.slots[at.slot], row + 64 * half, true);
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>(part);  // meanwhile, the other consumer has the tensor cores
      if (half == 1) release(shared, at.slot);
#pragma unroll
      for (int i = 0; i < BLOCK_N / 2; ++i) acc[half][i] += part[i];
    }
  }
}

template <class T>
__forceinline__ void store(Shared& shared, const float (&sums)[BLOCK_N / 2], const Rows<T>& d,
                           int row, int col, int warp) {
  if constexpr (sizeof(T) == 2) {
    shared.pieces[warp].store(sums, d, row, col);
  } else {  // an fp32 output shows the error of the sum, with none from rounding it
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; ++i) {
      const int r = row + i % 4 / 2 * 8 + ptx::lane() / 4,
                c = col + i / 4 * 8 + ptx::lane() % 4 * 2 + i % 2;
      if (r < d.rows && c < d.cols) *d.at(r, c) = sums[i];
    }
  }
}

template <class T>
__forceinline__ void consume(Shared& shared, const Rows<T>& d, float scale, int row, int col,
                             int steps, int warp) {
  float acc[2][BLOCK_N / 2] = {};
  const int own_row = warp / 4 * 128;
  if constexpr (PROMOTES) {
    sum_promoted(shared, acc, own_row, steps);
  } else {
    Either<FP16_SUMS, uint32_t[BLOCK_N / 4], float[BLOCK_N / 2]> sums[2];
    sum_in_place(shared, sums, own_row, steps);
#pragma unroll
    for (int i = 0; i < BLOCK_N; ++i) acc[i / 64][i % 64] = sum_at(sums[i / 64], i % 64);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; ++i) acc[half][i] *= scale;
    store(shared, acc[half], d, row + own_row + 64 * half + warp % 4 * 16, col, warp);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Output* d, int m,
         int n, int k, int64_t d_pitch, const float* scale_a, const float* scale_b) {
  Shared& shared = ptx::dynamic_shared<Shared>();
  const int tiles_down = ceil_div(m, BLOCK_M), steps = ceil_div(k, BLOCK_K);
  const int row = blockIdx.x % tiles_down * BLOCK_M, col = blockIdx.x / tiles_down * BLOCK_N;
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
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(shared, a, b, row, col, steps);
  } else {
    ptx::setmaxnreg_inc<CONSUMER_REGISTERS>();
    consume<Output>(shared, {d, d_pitch, m, n}, ROWS_SCALED ? *scale_a * *scale_b : 1, row, col,
                    steps, warp);
  }
}
