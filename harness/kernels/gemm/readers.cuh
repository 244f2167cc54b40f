// How a kernel without tensor cores reads an operand of any format: `at(product, row, k)` is one
// value, as a float. Where there is a batch, `product.index` picks the matrix.
#pragma once
#include "kernels/gemm/batch.cuh"
#include "kernels/gemm/packed/int4.cuh"
#include "kernels/gemm/packed/mxfp4.cuh"
#include "kernels/gemm/scale_matrix.cuh"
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

  __forceinline__ float at(const auto& product, int row, int k) const {
    if (row_sources) row = row_sources[row];
    if (k_sources) k = k_sources[k];
    return ptx::to_float(data[batch.offset(product.index) + row * row_stride + k * k_stride]);
  }
};

// Its rows start `scales.up_row` into those that the scales are for.
template <class T, int RANK, int SCALES_RANK>
struct Scaled {
  Strided<T, RANK> values;
  ScaleMatrix<SCALES_RANK> scales;
  NAMED_MEMBERS(Scaled, values, scales)

  __forceinline__ float at(const auto& product, int row, int k) const {
    const int source = values.row_sources ? values.row_sources[row] : row;
    const float scale =
        scales.of_product(product)[scales.offset(scales.up_row + source, k / SCALE_BLOCK)];
    return values.at(product, row, k) * scale;
  }
};

// Its rows start at the array's `up_row`.
template <class Codes, int RANK>
struct Decoded {
  PackedArray<typename Codes::Block, RANK> array;
  NAMED_MEMBERS(Decoded, array)

  __forceinline__ float at(const auto& product, unsigned row, unsigned k) const {
    row += array.up_row;
    const auto& block = array.strip(product, row)[k / PACKED_DEPTH];
    return ptx::to_float(Codes::value(block, row % PACKED_ROWS, k % PACKED_DEPTH));
  }
};

}  // namespace gemm
