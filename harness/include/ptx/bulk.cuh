// cp.async.bulk: TMA without a tensor map, for contiguous bytes. Addresses and sizes are multiples
// of 16.
#pragma once
#include "ptx/mbarrier.cuh"

namespace ptx {

__forceinline__ void bulk_load(void* shared, const void* global, int bytes, Mbarrier& landed) {
  trace::mark(trace::LOADING);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(landed.address())
      : "memory");
}

// Only brings them into L2.
__forceinline__ void bulk_prefetch(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes) : "memory");
}

}  // namespace ptx
