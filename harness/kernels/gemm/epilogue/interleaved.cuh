// Sorts out the sums of a gated product whose B has a gate's row and an up's row in turn.
#pragma once
#include "ptx/warp.cuh"

namespace gemm {

// Of the sums for COLS outputs, those of one weight, in wgmma's usual layout. As they come, lane q
// of four has outputs q and 4 + q of every eight, and the usual layout gives it 2q and 2q + 1.
template <int COLS>
__forceinline__ void separate(const float* mixed, int weight, float* sums) {
  const int q = ptx::lane() % 4;
  const bool is_odd = q % 2, is_high = q / 2;
#pragma unroll
  for (int j = 0; j < COLS / 2; j += 2) {
    const int at = j / 4 * 8 + j % 4 + weight;
    const float low = mixed[at], high = mixed[at + 4];
    const float first = __shfl_sync(~0u, is_odd ? high : low, 2 * is_odd + is_high, 4);
    const float second = __shfl_sync(~0u, is_odd ? low : high, 2 * is_odd + !is_high, 4);
    sums[j] = is_high ? second : first, sums[j + 1] = is_high ? first : second;
  }
}

}  // namespace gemm
