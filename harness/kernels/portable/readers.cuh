// How the portable kernel reads an operand: `at(index, row, k)` is one value, as a float.
#pragma once
#include "kernels/gemm/batch.cuh"
#include "ptx/convert.cuh"

namespace gemm {

// Either index of a gathered operand goes through its `sources`, unless that is null.
template <class T, int RANK>
struct Strided {
  const T* data;
  int64_t row_stride, k_stride;
  const int *row_sources, *k_sources;
  BatchStrides<RANK> batch;
  NAMED_MEMBERS(Strided, data, row_stride, k_stride, row_sources, k_sources, batch)

  __forceinline__ float at(const auto& index, int row, int k) const {
    if (row_sources) row = row_sources[row];
    if (k_sources) k = k_sources[k];
    return ptx::to_float(data[batch.offset(index) + row * row_stride + k * k_stride]);
  }
};

}  // namespace gemm
