// An array with one value for each of a token's `top_k` slots, at any strides.
#pragma once
#include "parameters.cuh"

template <class T>
struct PerSlot {
  T* data;
  int64_t token_stride, slot_stride;
  NAMED_MEMBERS(PerSlot, data, token_stride, slot_stride)

  __forceinline__ T& at(int token, int slot) const {
    return data[token * token_stride + slot * slot_stride];
  }
};

constexpr int SKIPPED = -1;  // as the position of a slot whose id names no expert
