// How a block of values becomes e4m3 and one scale, which takes its largest value to 448.
#pragma once
#include "ptx/convert.cuh"

namespace gemm {

// Unlike fmaxf, it keeps a NaN, so that the whole block shows it.
__forceinline__ float larger_magnitude(float most, float x) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(most) : "f"(fabsf(x)));
  return most;
}

// Of `most` in each of LANES neighbouring lanes.
template <int LANES>
__forceinline__ float largest_among(float most) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2)
    most = larger_magnitude(most, __shfl_xor_sync(~0u, most, distance));
  return most;
}

struct BlockScale {
  static constexpr float LARGEST_E4M3 = 448,
                         FLOOR = 0x1p-100;  // a block of zeros needs a scale too
  float scale, inverse;

  __forceinline__ BlockScale(float most)
      : scale(larger_magnitude(most, FLOOR) / LARGEST_E4M3), inverse(1 / scale) {}

  // x / scale. One correction rounds it as a division would, in a third of the instructions.
  __forceinline__ float divide(float x) const {
    const float rough = x * inverse;
    return fmaf(fmaf(-rough, scale, x), inverse, rough);
  }
};

}  // namespace gemm
