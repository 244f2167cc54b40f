// st.global, for where the width matters: the compiler sometimes splits a plain uint4 store in four.
#pragma once
#include "base.cuh"

namespace ptx {

template <class T>
__forceinline__ void store_global(T* to, T value) {
  *to = value;
}

__forceinline__ void store_global(uint4* to, uint4 value) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(value.x), "r"(value.y),
               "r"(value.z), "r"(value.w));
}

}  // namespace ptx
