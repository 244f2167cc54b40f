// COUNT neighbouring elements, moved by one load or store (or by several of 16 bytes).
#pragma once
#include "ptx/store.cuh"

template <int BYTES>
struct Word {
  using Type = uint4;
};
template <>
struct Word<8> {
  using Type = uint2;
};
template <>
struct Word<4> {
  using Type = uint32_t;
};
template <>
struct Word<2> {
  using Type = uint16_t;
};
template <>
struct Word<1> {
  using Type = uint8_t;
};

// The address must be aligned to the vector's size, or to 16 bytes.
template <class T, int COUNT>
union Vector {
  using Bits = typename Word<COUNT * sizeof(T)>::Type;
  static constexpr int WORDS = COUNT * sizeof(T) / sizeof(Bits);
  Bits words[WORDS];
  T at[COUNT];

  __forceinline__ static Vector load(const T* from) {
    Vector vector;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) vector.words[i] = reinterpret_cast<const Bits*>(from)[i];
    return vector;
  }

  __forceinline__ void store(T* to) const {
#pragma unroll
    for (int i = 0; i < WORDS; ++i) ptx::store_global(reinterpret_cast<Bits*>(to) + i, words[i]);
  }
};
