// cp.async: a thread copies 16 bytes from global to shared memory, and does not wait for them.
#pragma once
#include "instrument/trace.cuh"
#include "ptx/shared.cuh"

namespace ptx {

// Writes zeros, and reads nothing, unless `valid`. Both addresses are 16-byte aligned.
__forceinline__ void cp_async(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
               "l"(global), "r"(valid ? 16 : 0)
               : "memory");
}

// Reads only the first `bytes` of the 16, and writes zeros for the rest.
__forceinline__ void cp_async_bytes(uint32_t shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(bytes)
               : "memory");
}

// Copies 4 or 16 bytes if `wanted`, and otherwise leaves the target as it is.
template <int BYTES>
__forceinline__ void cp_async_if(uint32_t shared, const void* global, bool wanted) {
  if constexpr (BYTES == 16)
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::
            "r"(shared),
        "l"(global), "r"(int(wanted))
        : "memory");
  else
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }" ::"r"(
            shared),
        "l"(global), "r"(int(wanted))
        : "memory");
}

__forceinline__ void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups are still in flight.
template <int PENDING>
__forceinline__ void cp_async_wait() {
  trace::mark(trace::WAITING);
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  trace::mark(trace::WORKING);
}

}  // namespace ptx
