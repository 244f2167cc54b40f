// The store of 16-bit outputs whose rows are contiguous: through shared memory, a row at a time.
#pragma once
#include "kernels/gemm/epilogue/store/subtile.cuh"

namespace gemm {

template <class Output>
struct RowStore : StoreDefaults {
  using Element = typename Output::Element;
  using Buffer = Piece<Element>;
  using Packed = PackedPiece<Element>;
  // TMA clips columns only to 16 bytes, so it would write past the end of any other row.
  static constexpr bool PACKS = true, CAN_USE_TMA = Output::ACCESS == Access::vectors;
  static constexpr bool READS_BACK = CAN_USE_TMA;

  __forceinline__ static Coord vector_at(int v) {
    return {4 * v + ptx::lane() / 8, ptx::lane() % 8 * 8};
  }

  __forceinline__ static void read_back(Buffer& buffer, uint32_t (&pairs)[16]) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::ldmatrix_x4((uint32_t (&)[4])pairs[4 * i],
                       &buffer.chunk(ptx::lane() % 16, 2 * i + ptx::lane() / 16));
  }

  template <int COLS>
  __forceinline__ static void store(const Packed& packed, Buffer& buffer, const Output& d,
                                    Coord at) {
    buffer.fill(packed);
    const Rows<Element> rows{d.data, d.row_stride, d.m, d.n};
    if constexpr (Output::ACCESS == Access::vectors)
      buffer.copy_vectors(rows, at.row, at.col, COLS);
    else
      buffer.copy_elements(rows, at.row, at.col, COLS);
  }

  // Lane 0 must wait for it before the buffer is used again.
  __forceinline__ static void store_by_tma(const Packed& packed, Buffer& buffer, const auto& target,
                                           Coord at) {
    buffer.fill(packed);
    ptx::fence_proxy_async();
    __syncwarp();
    if (ptx::lane() == 0) {
      target.store(at, &buffer);
      ptx::tma_store_commit();
    }
  }
};

}  // namespace gemm
