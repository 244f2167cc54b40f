// TMA (cp.async.bulk.tensor): one thread copies a whole box between global and shared memory.
//
// Coordinates are in elements, and `x` is the contiguous one. A load fills whatever lies outside
// the matrix with zeros, and still counts the whole box's bytes.
#pragma once
#include "instrument/trace.cuh"
#include "ptx/mbarrier.cuh"

// Made on the host by cuTensorMapEncodeTiled. Take it as a `const __grid_constant__` parameter.
struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

namespace ptx {

__forceinline__ void prefetch_tensormap(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__forceinline__ void tma_load(void* shared, const TensorMap& map, int x, int y, Mbarrier& landed) {
  trace::mark(trace::LOADING);
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(x), "r"(y), "r"(landed.address())
      : "memory");
}

// Only brings the box into L2.
__forceinline__ void tma_prefetch(const TensorMap& map, int x, int y) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(x),
               "r"(y)
               : "memory");
}

// Writes the box, and counts its bytes, at the same offsets in each block whose bit is in `blocks`.
__forceinline__ void tma_load_multicast(void* shared, const TensorMap& map, int x, int y,
                                        Mbarrier& landed, uint16_t blocks) {
  trace::mark(trace::LOADING);
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(x), "r"(y), "r"(landed.address()), "h"(blocks)
      : "memory");
}

// Clips rows to the matrix exactly, but columns only to 16 bytes.
__forceinline__ void tma_store(const TensorMap& map, int x, int y, const void* shared) {
  trace::mark(trace::STORING);
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(x), "r"(y), "r"(shared_address(shared))
      : "memory");
}

__forceinline__ void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until at most PENDING of this thread's committed stores still read shared memory.
template <int PENDING>
__forceinline__ void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// The same three for a batch of matrices: x, y, and then a coordinate for each axis of the batch.
// An asm statement may leave operands unused, so every rank binds five.
// clang-format off
#define TMA_OF_ANY_RANK(BEFORE, AFTER, ...)                                                       \
  static_assert(2 <= RANK && RANK <= 5, "a tensor map has at most five dimensions");              \
  const auto of = [&](int axis) { return at[smaller(axis, RANK - 1)]; };                          \
  TMA_IF_RANK(2, "%1, %2", BEFORE, AFTER, __VA_ARGS__)                                            \
  TMA_IF_RANK(3, "%1, %2, %3", BEFORE, AFTER, __VA_ARGS__)                                        \
  TMA_IF_RANK(4, "%1, %2, %3, %4", BEFORE, AFTER, __VA_ARGS__)                                    \
  TMA_IF_RANK(5, "%1, %2, %3, %4, %5", BEFORE, AFTER, __VA_ARGS__)
#define TMA_IF_RANK(N, COORDINATES, BEFORE, AFTER, ...)                                           \
  if constexpr (RANK == N)                                                                        \
    asm volatile("cp.async.bulk.tensor." #N "d" BEFORE "[%0, {" COORDINATES "}]" AFTER            \
                 ::"l"(&map), "r"(of(0)), "r"(of(1)), "r"(of(2)), "r"(of(3)), "r"(of(4))          \
                   __VA_OPT__(,) __VA_ARGS__ : "memory");
// clang-format on

template <int RANK>
__forceinline__ void tma_load(void* shared, const TensorMap& map, const int (&at)[RANK],
                              Mbarrier& landed) {
  trace::mark(trace::LOADING);
  TMA_OF_ANY_RANK(".shared::cluster.global.mbarrier::complete_tx::bytes [%6], ", ", [%7];",
                  "r"(shared_address(shared)), "r"(landed.address()))
}

template <int RANK>
__forceinline__ void tma_load_multicast(void* shared, const TensorMap& map, const int (&at)[RANK],
                                        Mbarrier& landed, uint16_t blocks) {
  trace::mark(trace::LOADING);
  TMA_OF_ANY_RANK(".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%6], ",
                  ", [%7], %8;", "r"(shared_address(shared)), "r"(landed.address()), "h"(blocks))
}

template <int RANK>
__forceinline__ void tma_store(const TensorMap& map, const int (&at)[RANK], const void* shared) {
  trace::mark(trace::STORING);
  TMA_OF_ANY_RANK(".global.shared::cta.bulk_group ", ", [%6];", "r"(shared_address(shared)))
}
#undef TMA_OF_ANY_RANK
#undef TMA_IF_RANK

// Orders this thread's ordinary accesses to shared memory with those of TMA and wgmma.
__forceinline__ void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace ptx
