// Warp-level matrix instructions: ldmatrix, mma.sync and stmatrix.
//
// All of them deal in 8x8 matrices of 16-bit values, of which lane L holds row L / 4, columns
// 2 * (L % 4) and the next. Lanes 8i to 8i + 7 give the addresses of matrix i's eight rows.
#pragma once
#include "ptx/convert.cuh"
#include "ptx/shared.cuh"

namespace ptx {

__forceinline__ void ldmatrix_x4(uint32_t (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// Each matrix is loaded transposed: an address gives one of its columns.
__forceinline__ void ldmatrix_x4_transposed(uint32_t (&m)[4], const void* column) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(column))
               : "memory");
}

__forceinline__ void stmatrix_x4(void* row, const uint32_t* m) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
      : "memory");
}

// Each matrix is stored transposed: an address takes one of its columns.
__forceinline__ void stmatrix_x4_transposed(void* column, const uint32_t* m) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(column)),
               "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
               : "memory");
}

// d[0..3] (16x8) += a (16x16) times b (16x8).
template <class T>
__forceinline__ void mma_m16n8k16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.%10.%10.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "C"(Spelling<T>::name));
}

}  // namespace ptx
