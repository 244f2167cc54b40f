// The store of a swapped tile's 16-bit outputs, where D's rows are whole vectors. A subtile is 64
// rows of D by 16 columns, and stmatrix transposes it on its way into shared memory.
#pragma once
#include "kernels/gemm/epilogue/store/subtile.cuh"

namespace gemm {

template <class T>
struct TransposedBuffer {
  uint4 chunks[SUBTILE_COLS][2];

  // The swizzle puts the same chunk of eight rows in different banks.
  __forceinline__ uint4& chunk(int row, int index) { return chunks[row][index ^ row / 4 % 2]; }

  template <int ROWS>
  __forceinline__ void store(const PackedPiece<T>& packed, const Rows<T>& d, int row, int col) {
    trace::mark(trace::STORING);
    const int lane = ptx::lane(), c = col + lane % 2 * 8;
#pragma unroll
    for (int r = 0; r < ROWS; r += 16)
      ptx::stmatrix_x4_transposed(&chunk(r + lane / 16 * 8 + lane % 8, lane / 8 % 2),
                                  &packed.pairs[r / 4]);
    __syncwarp();  // the lanes read what other lanes wrote
#pragma unroll
    for (int first = 0; first < ROWS; first += 16) {
      const int r = first + lane / 2;
      const uint4 values = chunk(r, lane % 2);
      if (r < ROWS && row + r < d.rows && c < d.cols)
        ptx::store_global((uint4*)d.at(row + r, c), values);
    }
    __syncwarp();  // and the next subtile overwrites it
  }
};

template <class Output>
struct TransposedStore : StoreDefaults {
  using Buffer = TransposedBuffer<typename Output::Element>;
  using Packed = PackedPiece<typename Output::Element>;
  static constexpr bool PACKS = true, READS_BACK = true;

  __forceinline__ static Coord vector_at(int v) {
    return {16 * v + ptx::lane() / 2, ptx::lane() % 2 * 8};
  }

  __forceinline__ static void read_back(Buffer& buffer, uint32_t (&pairs)[16]) {
    const int lane = ptx::lane();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::ldmatrix_x4_transposed((uint32_t (&)[4])pairs[4 * i],
                                  &buffer.chunk(16 * i + lane / 16 * 8 + lane % 8, lane / 8 % 2));
  }

  template <int COLS>
  __forceinline__ static void store(const Packed& packed, Buffer& buffer, const Output& d,
                                    Coord at) {
    buffer.template store<COLS>(packed, {d.data, d.row_stride, d.m, d.n}, at.row, at.col);
  }
};

}  // namespace gemm
