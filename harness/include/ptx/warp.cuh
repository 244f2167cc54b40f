// A warp's place in its block, and its share of the registers.
#pragma once
#include "base.cuh"
#include "instrument/trace.cuh"

namespace ptx {

__forceinline__ int lane() { return threadIdx.x % 32; }

// The shuffle tells the compiler that all lanes agree, so it may use the uniform registers.
__forceinline__ int warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in one lane of the warp, the same one each time.
__forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// Combines this lane's value with those of all the lanes before it.
__forceinline__ int scan(int value, auto combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int other = __shfl_up_sync(~0u, value, distance);
    if (lane() >= distance) value = combine(value, other);
  }
  return value;
}

// Named barriers, for some of a block's warps: THREADS in all either wait there or only arrive.
// Barrier 0 belongs to __syncthreads.
template <int BARRIER, int THREADS>
__forceinline__ void bar_sync() {
  trace::mark(trace::SYNCING);
  asm volatile("bar.sync %0, %1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
  trace::mark(trace::WORKING);
}
// For warps that wait at different places in the code. bar.sync promises that they do not.
template <int BARRIER, int THREADS>
__forceinline__ void barrier_sync() {
  trace::mark(trace::SYNCING);
  asm volatile("barrier.sync %0, %1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
  trace::mark(trace::WORKING);
}
template <int BARRIER, int THREADS>
__forceinline__ void bar_arrive() {
  asm volatile("bar.arrive %0, %1;" ::"n"(BARRIER), "n"(THREADS) : "memory");
}

// A whole warpgroup gives registers back to the block, or waits until it can take more.
template <int REGISTERS>
__forceinline__ void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <int REGISTERS>
__forceinline__ void setmaxnreg_inc() {
  trace::mark(trace::SYNCING);
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
  trace::mark(trace::WORKING);
}

}  // namespace ptx
