// The one wgmma that sums in fp16, for this lesson's comparison. Nothing else should want it.
#pragma once
#include "ptx/wgmma.cuh"

// 64x128, two sums to a register.
__forceinline__ void wgmma_fp16_sums(uint32_t (&d)[32], ptx::OperandDescriptor a,
                                     ptx::OperandDescriptor b, bool accumulate) {
#define FOUR(i) "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3])
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %34, 0;"
      "  wgmma.mma_async.sync.aligned.m64n128k16.f16.f16.f16"
      "  {" WGMMA_NAMES_64 "}, %32, %33, p, 1, 1, 0, 0; }"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
      : "l"(a.bits), "l"(b.bits), "r"(int(accumulate)));
#undef FOUR
}

__forceinline__ float sum_at(const float* sums, int i) { return sums[i]; }
__forceinline__ float sum_at(const uint32_t* pairs, int i) {
  return ptx::to_float(fp16{uint16_t(pairs[i / 2] >> i % 2 * 16)});
}
