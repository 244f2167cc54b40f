// Shared memory: its addresses, and the block's dynamic allocation.
#pragma once
#include "base.cuh"

namespace ptx {

__forceinline__ uint32_t shared_address(const void* pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

// With no static shared memory in the kernel, this starts on the 1024 bytes that a swizzle needs.
template <class T>
__forceinline__ T& dynamic_shared() {
  extern __shared__ __align__(1024) uint8_t dynamic_shared_bytes[];
  return *reinterpret_cast<T*>(dynamic_shared_bytes);
}

}  // namespace ptx
