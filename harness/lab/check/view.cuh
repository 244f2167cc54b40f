// How the lab's kernels see an array: any type, any strides, by the index of an element.
#pragma once
#include "ptx/convert.cuh"

enum class Type : int { fp16, bf16, fp32, e4m3, e5m2 };

template <class Visit>
__forceinline__ auto with_type(Type type, Visit visit) {
  if (type == Type::fp16) return visit(fp16{});
  if (type == Type::bf16) return visit(bf16{});
#if __CUDA_ARCH__ >= 890  // older GPUs cannot convert fp8
  if (type == Type::e4m3) return visit(e4m3{});
  if (type == Type::e5m2) return visit(e5m2{});
#endif
  return visit(fp32{});
}

__forceinline__ float rounded(float value, Type type) {
  return with_type(type, [&]<class T>(T) { return ptx::to_float(ptx::from_float<T>(value)); });
}

// Mirrors `View` in view.py. An index counts along a row, then down, then through the batch. One
// beyond the last matrix starts again, so a view with no batch serves every product.
struct View {
  static constexpr int most_axes = 5;

  void* data;
  int64_t rows, cols, row_stride, col_stride;
  Type type;
  int axes;
  int64_t sizes[most_axes], strides[most_axes];  // of the batch, the innermost first
  const int* row_of;  // if set, row r is row `row_of[r]` of the data, or is absent if that is -1

  __forceinline__ int64_t count() const {
    int64_t elements = rows * cols;
#pragma unroll
    for (int axis = 0; axis < most_axes; ++axis) elements *= axis < axes ? sizes[axis] : 1;
    return elements;
  }
  __forceinline__ float read(int64_t index, float absent = 0) const {
    if (!data || (row_of && row_of[index / cols] < 0)) return absent;
    const int64_t at = place(index);
    return with_type(type, [&]<class T>(T) { return ptx::to_float(static_cast<T*>(data)[at]); });
  }
  __forceinline__ void write(int64_t index, float value) const {
    const int64_t at = place(index);
    with_type(type, [&]<class T>(T) { static_cast<T*>(data)[at] = ptx::from_float<T>(value); });
  }
  __forceinline__ int64_t place(int64_t index) const {
    const int64_t line = index / cols;
    int64_t matrix = line < rows ? 0 : line / rows;
    const int64_t row = row_of ? row_of[line] : line - matrix * rows;
    int64_t at = row * row_stride + (index - line * cols) * col_stride;
#pragma unroll
    for (int axis = 0; axis < most_axes; ++axis)
      if (axis < axes && matrix) at += matrix % sizes[axis] * strides[axis], matrix /= sizes[axis];
    return at;
  }
};

template <class Visit>
__forceinline__ void for_each(int64_t count, Visit visit) {
  const int64_t threads = int64_t(gridDim.x) * blockDim.x;
  for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads)
    visit(i);
}
