// wgmma: four warps multiply a 64-row tile by an N-row tile, straight from shared memory, and do
// not wait for the result.
//
// Warp w holds rows 16w to 16w + 15 of the sum. In it, d[4j] and d[4j + 1] of lane L are row L / 4,
// columns 8j + 2 * (L % 4) and the next; d[4j + 2] and d[4j + 3] are eight rows further down.
#pragma once
#include "instrument/trace.cuh"
#include "ptx/convert.cuh"
#include "ptx/shared.cuh"
#include "ptx/wgmma_widths.cuh"

namespace ptx {

// Where an operand lies in shared memory. Addresses and offsets are stored in units of 16 bytes.
//   bits 0-13: start   bits 16-29: leading offset   bits 32-45: stride offset   bits 62-63: swizzle
struct OperandDescriptor {
  uint64_t bits;

  // A tile of 128-byte lines with the 128-byte swizzle, whose pattern repeats every 8 lines (the
  // stride offset). The leading offset matters only where M or N is the contiguous dimension: it is
  // then the distance from one run of 64 rows to the next.
  __forceinline__ static OperandDescriptor swizzled(const void* start, int leading_bytes = 16) {
    constexpr uint64_t SWIZZLE_128_BYTES = 1, STRIDE_BYTES = 8 * 128;
    const uint32_t low = (shared_address(start) & 0x3FFFF) >> 4 | leading_bytes >> 4 << 16;
    return {low | STRIDE_BYTES >> 4 << 32 | SWIZZLE_128_BYTES << 62};
  }

  // Nothing carries out of the start's field, and a 32-bit addition is the cheaper one.
  __forceinline__ OperandDescriptor advanced(int bytes) const {
    return {bits >> 32 << 32 | (uint32_t(bits) + (bytes >> 4))};
  }
};

template <class A, class B>
struct WgmmaTypes;
#define WGMMA_TYPES(A, B, TEXT)          \
  template <>                            \
  struct WgmmaTypes<A, B> {              \
    static constexpr char text[] = TEXT; \
  };
WGMMA_TYPES(fp16, fp16, "k16.f32.f16.f16")
WGMMA_TYPES(bf16, bf16, "k16.f32.bf16.bf16")
WGMMA_TYPES(e4m3, e4m3, "k32.f32.e4m3.e4m3")
WGMMA_TYPES(e4m3, e5m2, "k32.f32.e4m3.e5m2")
WGMMA_TYPES(e5m2, e4m3, "k32.f32.e5m2.e4m3")
WGMMA_TYPES(e5m2, e5m2, "k32.f32.e5m2.e5m2")
WGMMA_TYPES(fp32, fp32, "k8.f32.tf32.tf32")  // which ignores the low 13 bits
#undef WGMMA_TYPES

template <class T, bool A_MN_MAJOR, bool B_MN_MAJOR>
struct WgmmaMajors {
  static constexpr char text[] = {',', '0' + A_MN_MAJOR, ',', '0' + B_MN_MAJOR, 0};
  static_assert(sizeof(T) == 2, "fp8 and tf32 operands must have K contiguous");
};
template <class T>
  requires(sizeof(T) != 2)
struct WgmmaMajors<T, false, false> {
  static constexpr char text[] = " ";
};

// d (64 x N) = a (64 rows) times b (N rows) transposed, over 32 bytes of K, plus d if `accumulate`.
// An operand is MN-major if its rows, and not K, are the contiguous dimension.
template <class TA, class TB = TA, bool A_MN_MAJOR = false, bool B_MN_MAJOR = false, int REGISTERS>
__forceinline__ void wgmma(float (&d)[REGISTERS], OperandDescriptor a, OperandDescriptor b,
                           bool accumulate) {
  static_assert(REGISTERS % 4 == 0 && REGISTERS <= 128, "wgmma's N is a multiple of 8, up to 256");
  // clang-format off
#define WGMMA_IF_WIDTH(N, A, B, ACCUMULATE, TYPES, MAJORS, ...)                                  \
  if constexpr (REGISTERS == N / 2)                                                              \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0;"                           \
                 "  wgmma.mma_async.sync.aligned.m64n" #N "%" #TYPES                             \
                 "  {" WGMMA_NAMES_##N "}, %" #A ", %" #B ", p, 1, 1 %" #MAJORS "; }"            \
                 : WGMMA_BIND_##N                                                                \
                 : "l"(a.bits), "l"(b.bits), "r"(int(accumulate)), "C"(WgmmaTypes<TA, TB>::text), \
                   "C"(WgmmaMajors<TA, A_MN_MAJOR, B_MN_MAJOR>::text));
  // clang-format on
  WGMMA_FOR_EACH_WIDTH(WGMMA_IF_WIDTH)
#undef WGMMA_IF_WIDTH
}

// The same, with 16 of K and a left operand in registers, in the layout of mma.sync's A. They must
// keep their values until a wait has covered it.
template <class T, int REGISTERS>
__forceinline__ void wgmma(float (&d)[REGISTERS], const uint32_t (&a)[4], OperandDescriptor b,
                           bool accumulate) {
  // clang-format off
#define WGMMA_IF_WIDTH(N, A0, A1, A2, A3, B, ACCUMULATE, TYPES)                                  \
  if constexpr (REGISTERS == N / 2)                                                              \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ACCUMULATE ", 0;"                           \
                 "  wgmma.mma_async.sync.aligned.m64n" #N "%" #TYPES "  {" WGMMA_NAMES_##N "},"  \
                 "  {%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", p, 1, 1, 0; }"            \
                 : WGMMA_BIND_##N                                                                \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits),                      \
                   "r"(int(accumulate)), "C"(WgmmaTypes<T, T>::text));
  // clang-format on
  WGMMA_FOR_EACH_WIDTH(WGMMA_IF_WIDTH)
#undef WGMMA_IF_WIDTH
}

// Emits nothing, but stops the compiler from moving a use of these registers across it.
__forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__forceinline__ void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
template <class T, int N>
__forceinline__ void pin(T (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pin(values[i]);
}

// Comes before each batch of wgmma, to order it after ordinary uses of its accumulators.
template <class Accumulators>
__forceinline__ void wgmma_fence(Accumulators& acc) {
  trace::mark(trace::MULTIPLYING);
  pin(acc);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most PENDING of this warp's committed batches are still running.
template <int PENDING, class Accumulators>
__forceinline__ void wgmma_wait(Accumulators& acc) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  pin(acc);
  if (PENDING == 0) trace::mark(trace::WORKING);
}

}  // namespace ptx
