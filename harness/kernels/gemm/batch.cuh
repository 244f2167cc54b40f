// A place in a batch of matrices, and how far apart they lie. With no axes, neither takes room.
//
// As a `[[no_unique_address]]` member, one must come first. NVRTC pads a struct that ends in an
// empty one, but leaves that out of `OFFSET_OF`, so the plan would misplace whatever follows.
#pragma once
#include "parameters.cuh"

namespace gemm {

// A plan names its members "0", "1" and so on, from the outermost axis.
template <class T, int RANK>
struct PerAxis {
  T of[RANK];

  static constexpr void describe(const parameters::Cursor& at) {
    for (int axis = 0; axis < RANK; ++axis) {
      const char name[] = {char('0' + axis), 0};
      at.enter<T>(name, axis * sizeof(T));
    }
  }
};
template <class T>
struct PerAxis<T, 0> {};

template <int RANK>
using BatchIndex = PerAxis<int, RANK>;

template <int RANK>
struct BatchStrides : PerAxis<int64_t, RANK> {
  // In elements.
  __forceinline__ int64_t offset(const auto& index) const {
    int64_t sum = 0;
    if constexpr (RANK > 0) {
#pragma unroll
      for (int axis = 0; axis < RANK; ++axis) sum += index.of[axis] * this->of[axis];
    }
    return sum;
  }
};

// The place of the matrix with this number, where the last axis counts fastest.
template <int RANK>
__forceinline__ BatchIndex<RANK> batch_index(unsigned number, const BatchIndex<RANK>& sizes) {
  BatchIndex<RANK> index;
  if constexpr (RANK > 0) {
#pragma unroll
    for (int axis = RANK - 1; axis > 0; --axis) {
      index.of[axis] = number % sizes.of[axis];
      number /= sizes.of[axis];
    }
    index.of[0] = number;
  }
  return index;
}

}  // namespace gemm
