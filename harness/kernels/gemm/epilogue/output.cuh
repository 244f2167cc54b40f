// D: its type, how it may be written, and where it is.
#pragma once
#include "kernels/gemm/batch.cuh"
#include "kernels/gemm/format.cuh"
#include "memory/vector.cuh"
#include "parameters.cuh"

namespace gemm {

enum class Access {
  vectors,  // its rows are whole, aligned vectors of 16 bytes
  rows,     // its rows are contiguous
  strided,
};

template <class Element_, Access ACCESS_, int RANK_ = 0>
struct Output {
  using Element = Element_;
  static constexpr Access ACCESS = ACCESS_;
  static constexpr int BITS = Format<Element>::BITS, RANK = RANK_;

  [[no_unique_address]] BatchStrides<RANK> batch;
  Element* data;
  int64_t row_stride, col_stride;
  int m;
  int n;
  NAMED_MEMBERS(Output, batch, data, row_stride, col_stride, m, n)

  // Rounds and writes COUNT neighbours of a row, the first at a multiple of COUNT, clipped to D.
  template <int COUNT>
  __forceinline__ void write(int row, int col, const float* values) const {
    if (row >= m || col >= n) return;
    Vector<Element, COUNT> rounded;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) rounded.at[i] = ptx::from_float<Element>(values[i]);
    if constexpr (ACCESS == Access::vectors) {
      rounded.store(data + row * row_stride + col);
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; ++i)
        if (col + i < n) data[row * row_stride + (col + i) * col_stride] = rounded.at[i];
    }
  }
};

}  // namespace gemm
