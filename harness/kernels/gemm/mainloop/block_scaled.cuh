// The mainloop for fp8 with scales for every 128 of K, which is one step. As in promoting.cuh, the
// tensor cores sum one step into scratch registers, and the addition becomes a multiply-add.
//
// The scales ride in the ring. cp.async puts them there, so they may have any strides, and a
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

  // Scales beyond the product's edge keep what they held, which only reaches sums that nobody stores.
  class Copier : Base::Copier {
    static constexpr int A_PASSES = ceil_div(Tile::M, COPY_THREADS);

   public:
    __forceinline__ Copier(const typename Base::Params& params, Coord corner, int m, int n,
                           const auto& product, int thread)
        : Base::Copier(params, corner, m, n, product, thread),
          scales(params.arrays.scales),
          of_a(scales.a.of_product(product)),
          of_b(scales.b.of_product(product)),
          thread(thread),
          row(corner.row + thread),
          rows(smaller(Tile::M, m - corner.row)),
          col(corner.col << INTERLEAVED),
          end_col(n << INTERLEAVED) {
      if constexpr (GATHERS) {
#pragma unroll
        for (int pass = 0; pass < A_PASSES; ++pass)
          if (const int i = pass * COPY_THREADS; thread + i < rows)
            sources[pass] = params.arrays.a.sources[row + i];
      }
    }

    __forceinline__ void copy(Slot& slot, int k) {
      Base::Copier::copy(slot, k);
      const int block = unsigned(k) / SCALE_BLOCK;
#pragma unroll
      for (int pass = 0; pass < A_PASSES; ++pass) {
        const int i = pass * COPY_THREADS;
        if (thread + i < rows)
          ptx::cp_async_float(&slot.scales.a[thread + i],
                              of_a + scales.a.offset(GATHERS ? sources[pass] : row + i, block));
      }
#pragma unroll 1
      for (int i = thread; i < OF_B; i += COPY_THREADS) {
        const bool is_up = !INTERLEAVED && i >= OF_EACH_WEIGHT;
        const int own = col + (i - is_up * OF_EACH_WEIGHT) * GRAIN;
        if (own < end_col)
          ptx::cp_async_float(&slot.scales.b[i],
                              of_b + scales.b.offset(own + is_up * scales.b.up_row, block));
      }
    }

   private:
    const Scales& scales;
    const float *of_a, *of_b;
    int thread, row, rows, col, end_col, sources[A_PASSES];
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
