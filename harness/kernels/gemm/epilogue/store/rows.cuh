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
