// Arithmetic on both 16-bit halves of a register.
#pragma once
#include "ptx/convert.cuh"

namespace ptx {

template <class T>
__forceinline__ uint32_t subtract_pairs(uint32_t a, uint32_t b) {
  uint32_t difference;
  asm("sub.rn.%3x2 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b), "C"(Spelling<T>::name));
  return difference;
}

template <class T>
__forceinline__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  uint32_t product;
  asm("mul.rn.%3x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b), "C"(Spelling<T>::name));
  return product;
}

// (a & b) | c. Written in C++ with two constants, it would take two instructions.
__forceinline__ uint32_t and_or(uint32_t a, uint32_t b, uint32_t c) {
  constexpr int TRUTH_TABLE = (0xF0 & 0xCC) | 0xAA;
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(result) : "r"(a), "r"(b), "r"(c), "n"(TRUTH_TABLE));
  return result;
}

}  // namespace ptx
