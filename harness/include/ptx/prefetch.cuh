// prefetch: starts to bring an address's line into L2, and takes no register for it.
#pragma once
#include "base.cuh"

namespace ptx {

__forceinline__ void prefetch_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

}  // namespace ptx
