// The mainloop for fp8 with scales for every 128 of K, which is one step. As in promoting.cuh, the
// tensor cores sum one step into scratch registers, and the addition becomes a multiply-add.
//
// The scales ride in the ring. cp.async puts them there, so their strides need no alignment, and a
// consumer never waits for global memory.
#pragma once
#include "kernels/gemm/mainloop/operands.cuh"
#include "kernels/gemm/scale_matrix.cuh"
#include "ptx/cp_async.cuh"
#include "ptx/warp.cuh"

namespace gemm {

template <int A_RANK, int B_RANK>
struct BothScales {
  ScaleMatrix<A_RANK> a;
  ScaleMatrix<B_RANK> b;
  NAMED_MEMBERS(BothScales, a, b)
};

constexpr int NO_SCALE = -1;

// One thread's part of the COUNT scales that an operand has in a step. With a small tile, a step
// takes as long as these copies' instructions, so all that can be is worked out once and pinned.
template <int COUNT, int THREADS>
class ScaleCopier {
  static constexpr int PASSES = ceil_div(COUNT, THREADS);
  const float* data;
  uint32_t block_stride, thread, offsets[PASSES];

 public:
  // `row_of(i)` is the operand's row that scale i is for, or NO_SCALE.
  __forceinline__ ScaleCopier(const auto& scales, const auto& product, int thread, auto row_of)
      : data(scales.of_product(product)), block_stride(scales.block_stride), thread(thread) {
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      const int i = thread + pass * THREADS, row = i < COUNT ? row_of(i) : NO_SCALE;
      offsets[pass] = row == NO_SCALE ? NO_SCALE : scales.offset(row, 0);
    }
    ptx::pin(offsets);
  }

  __forceinline__ void copy(float* to, uint32_t block) const {
    const float* from = data + block * block_stride;
    const uint32_t first = ptx::shared_address(to + thread);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass)
      ptx::cp_async_if<4>(first + 4 * pass * THREADS, from + offsets[pass],
                          offsets[pass] != NO_SCALE);
  }
};

// From any multiple of SHARING, that many rows of B have one scale.
template <class Tile, class A, class B, class Scales, int SHARING>
struct BlockScaled : Operands<Tile, A, B, Scales> {
  using Base = Operands<Tile, A, B, Scales>;
  using Accumulators = typename Tile::Accumulators;
  using Base::GATHERS, Base::INTERLEAVED, Base::SWAPPED;
  static_assert(Base::BLOCK_K == SCALE_BLOCK);

  // The widest tile is multiplied in two chunks, which share the scratch registers.
  static constexpr int CHUNKS = Tile::BLOCK_N == 256 ? 2 : 1;
  static constexpr int CHUNK = Tile::BLOCK_N / CHUNKS;
  static constexpr int ACCUMULATOR_REGISTERS = (Tile::WGMMAS * Tile::BLOCK_N + CHUNK) / 2;
  static constexpr bool WAITS_IN_EACH_STEP = true, BUSY_PRODUCER = true;
  static constexpr int COPY_THREADS = larger(32, Base::COPY_THREADS);

  // A slot has a scale for each row of A, and for each GRAIN rows of B.
  static constexpr int GRAIN = smaller(SHARING, Tile::N & -Tile::N);
  static constexpr int OF_EACH_WEIGHT = Tile::N / GRAIN, OF_B = Tile::WEIGHTS * OF_EACH_WEIGHT;
  struct alignas(16) StepScales {
    float a[Tile::M], b[OF_B];
  };

  struct SlotView : Base::SlotView {
    const StepScales* scales;
    int row;  // this lane's first, of wgmma's left operand

    __forceinline__ SlotView advanced(int bytes) const {
      return {Base::SlotView::advanced(bytes), (const StepScales*)((const char*)scales + bytes),
              row};
    }

    // Of this lane's upper or lower row in wgmma `i`. A tile may have fewer rows than a wgmma.
    __forceinline__ float left_scale(int i, int lower) const {
      const unsigned own = row + 64 * i + 8 * lower;
      return SWAPPED ? scales->b[own / GRAIN] : scales->a[own % Tile::M];
    }
    // Of this lane's sum `j`.
    __forceinline__ float right_scale(int j) const {
      const int col = j / 4 * 8 + ptx::lane() % 4 * 2 + j % 2;
      return SWAPPED ? scales->a[col] : scales->b[GRAIN == 1 ? col : j / 4 * 8 / GRAIN];
    }
  };

  struct Slot : Base::Slot {
    StepScales scales;

    __forceinline__ SlotView view(int row) const {
      return {Base::Slot::view(row), &scales,
              row + int(threadIdx.x / 32 % 4 * 16 + ptx::lane() / 4)};
    }
  };

  // Scales beyond the product's edge keep what they held, which only reaches sums that nobody
  // stores.
  class Copier : Base::Copier {
   public:
    __forceinline__ Copier(const typename Base::Params& params, Coord corner, int m, int n,
                           const auto& product, int thread)
        : Base::Copier(params, corner, m, n, product, thread),
          a(params.arrays.scales.a, product, thread,
            [&](int i) {
              const int row = corner.row + i;
              if constexpr (GATHERS) return row < m ? params.arrays.a.sources[row] : NO_SCALE;
              return row < m ? row : NO_SCALE;
            }),
          b(params.arrays.scales.b, product, thread, [&](int i) {
            const bool is_up = !INTERLEAVED && i >= OF_EACH_WEIGHT;
            const int row = (corner.col << INTERLEAVED) + (i - is_up * OF_EACH_WEIGHT) * GRAIN;
            return row < n << INTERLEAVED ? row + is_up * params.arrays.scales.b.up_row : NO_SCALE;
          }) {}

    __forceinline__ void copy(Slot& slot, int k) {
      Base::Copier::copy(slot, k);
      a.copy(slot.scales.a, unsigned(k) / SCALE_BLOCK);
      b.copy(slot.scales.b, unsigned(k) / SCALE_BLOCK);
    }

   private:
    ScaleCopier<Tile::M, COPY_THREADS> a;
    ScaleCopier<OF_B, COPY_THREADS> b;
  };

  __forceinline__ static void step(Accumulators& accumulators, const SlotView& slot, bool first,
                                   auto& ring) {
    // Where a chunk has few scales, they are read while its wgmmas run, and the slot is free sooner.
    constexpr bool FEW = SWAPPED ? CHUNK <= 32 : GRAIN > 1 && CHUNK / GRAIN <= 8;
#pragma unroll
    for (int part = 0; part < Tile::WGMMAS * CHUNKS; ++part) {
      const int i = part / CHUNKS, skipped = part % CHUNKS * CHUNK / 2;
      const bool is_last = part == Tile::WGMMAS * CHUNKS - 1;
      float scratch[CHUNK / 2], factors[CHUNK / 2];
      ptx::wgmma_fence(scratch);
      slot.multiply(scratch, 64 * i, true, 2 * skipped);
      ptx::wgmma_commit();
      const float left[2] = {slot.left_scale(i, 0), slot.left_scale(i, 1)};
      const auto factor = [&](int j) { return left[j % 4 / 2] * slot.right_scale(skipped + j); };
#pragma unroll
      for (int j = 0; FEW && j < CHUNK / 2; ++j) factors[j] = factor(j);
      ptx::wgmma_wait<0>(scratch);  // meanwhile, another consumer has the tensor cores
      if (FEW && is_last) release(ring);
#pragma unroll
      for (int j = 0; j < CHUNK / 2; ++j) {
        float& sum = accumulators[i][skipped + j];
        sum = fmaf(FEW ? factors[j] : factor(j), scratch[j], first ? 0 : sum);
      }
      if (!FEW && is_last) release(ring);
    }
  }

  __forceinline__ static void finish(Accumulators&, auto&) {}

 private:
  __forceinline__ static void release(auto& ring) {
    __syncwarp();  // every lane has read its scales
    ring.release_current();
  }
};

template <int A_RANK, int B_RANK, int SHARING>
struct BlockScales {
  template <class Tile, class A, class B>
  using Mainloop = BlockScaled<Tile, A, B, BothScales<A_RANK, B_RANK>, SHARING>;
};

}  // namespace gemm
