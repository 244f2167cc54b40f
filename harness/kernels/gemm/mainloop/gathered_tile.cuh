// How three warps fill a tile with rows that an index picks, which Hopper's TMA cannot do. Eight
// threads copy a line with cp.async, and apply the swizzle themselves.
#pragma once
#include "kernels/gemm/mainloop/boxed_tile.cuh"
#include "ptx/cp_async.cuh"

namespace gemm {

// With K contiguous, the index picks the operand's rows. MN-major, it picks along a stretch of K.
template <class Operand>
struct Gathered : Operand {};

struct GatheredArray {
  const uint8_t* data;
  const int* sources;
  unsigned pitch_bytes;
  int line_bytes;  // of the contiguous dimension
  NAMED_MEMBERS(GatheredArray, data, sources, pitch_bytes, line_bytes)
};

template <class Operand, int ROWS, int MULTICAST, bool IN_CLUSTER>
struct OperandTile<Gathered<Operand>, ROWS, MULTICAST, IN_CLUSTER> : SwizzledTile<Operand, ROWS> {
  using Base = SwizzledTile<Operand, ROWS>;
  using Base::BLOCK_K, Base::LINES, Base::MN_MAJOR, Base::RUNS;
  using Array = GatheredArray;
  static constexpr int COPY_THREADS = 96, LINES_A_PASS = COPY_THREADS / 8;
  static constexpr int PASSES = ceil_div(LINES, LINES_A_PASS), BYTES = Operand::BITS / 8;
  static constexpr int BOX_ROWS = 0, BOX_K = 0, NONE = -1;

  struct Source {
    static constexpr int bytes = 0;
    __forceinline__ Source(const auto&...) {}
  };
  __forceinline__ static void prefetch_maps(const OperandMaps&, unsigned) {}
  __forceinline__ void load(const Source&, int, ptx::Mbarrier&) {}

  // One thread's 16 bytes of every twelfth line.
  class Lines {
   protected:
    __forceinline__ Lines(const Array& array, int thread)
        : array(array), line(thread / 8), chunk(thread % 8) {}

    // The lines whose places in the index, from `first` for line 0, are inside [begin, end).
    __forceinline__ void look_up(int first, int begin, int end) {
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass) {
        const int place = first + line + pass * LINES_A_PASS;
        sources[pass] = begin <= place && place < end ? array.sources[place] : NONE;
      }
    }

    // From `start` bytes into each source. What lies beyond its end is zero. With nothing to zero,
    // the copies take a third of the instructions.
    __forceinline__ void copy_run(OperandTile& tile, int run, int start,
                                  bool zeroes_the_rest) const {
      const uint32_t first =
          ptx::shared_address(tile.line(run * LINES + line)) + 16 * (chunk ^ line % 8);
      const auto to = [&](int pass) { return (first ^ pass % 2 * 64) + pass * LINES_A_PASS * 128; };
      const auto from = [&](int pass, int byte) {
        return array.data + byte + uint64_t(unsigned(sources[pass])) * array.pitch_bytes;
      };
      if (!zeroes_the_rest && start + 128 <= array.line_bytes) {
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass)
          ptx::cp_async_if<16>(to(pass), from(pass, start + 16 * chunk), sources[pass] != NONE);
        return;
      }
      const int bytes = larger(0, smaller(16, array.line_bytes - start - 16 * chunk));
#pragma unroll
      for (int pass = 0; pass < PASSES; ++pass) {
        if (sources[pass] != NONE)
          ptx::cp_async_bytes(to(pass), from(pass, bytes ? start + 16 * chunk : 0), bytes);
        else if (zeroes_the_rest && line + pass * LINES_A_PASS < LINES)
          ptx::cp_async_bytes(to(pass), array.data, 0);
      }
    }

   private:
    const Array& array;
    int line, chunk, sources[PASSES];
  };

  // Rows past the end keep what they held, which only reaches sums that nobody stores.
  struct RowCopier : Lines {
    __forceinline__ RowCopier(const Array& array, int first_row, int end_row, const auto&,
                              int thread)
        : Lines(array, thread) {
      this->look_up(first_row, first_row, smaller(end_row, first_row + ROWS));
    }
    __forceinline__ void copy(OperandTile& tile, int k) const {
      this->copy_run(tile, 0, k * BYTES, false);
    }
  };

  // The steps must come in order, since each looks up the next one's sources.
  struct StretchCopier : Lines {
    int start, place, begin, end;

    __forceinline__ StretchCopier(const Array& array, int first_row, int, const auto& assignment,
                                  int thread)
        : Lines(array, thread),
          start(first_row * BYTES),
          begin(assignment.k_begin),
          end(assignment.k_end) {
      place = begin + InStretch::first_k(assignment, BLOCK_K);
      this->look_up(place, begin, place + BLOCK_K);
    }
    __forceinline__ void copy(OperandTile& tile, int) {
#pragma unroll
      for (int run = 0; run < RUNS; ++run)
        this->copy_run(tile, run, start + 128 * run, place < begin);
      place += BLOCK_K;
      this->look_up(place, begin, smaller(end, place + BLOCK_K));
    }
  };
  using Copier = Either<MN_MAJOR, StretchCopier, RowCopier>;
};

}  // namespace gemm
