// Random bits that depend on a seed and an index alone.
#pragma once
#include "base.cuh"

// The finaliser of SplitMix64.
__forceinline__ uint64_t mixed(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

__forceinline__ uint64_t random_bits(uint64_t seed, int64_t index) {
  return mixed(mixed(seed) + 0x9e3779b97f4a7c15 * index);
}

// Above 0, and up to 1.
__forceinline__ float uniform(uint64_t bits) { return ((bits >> 40) + 1) * 0x1p-24f; }

// A value for a scale.
__forceinline__ float factor(uint64_t bits, bool power_of_two) {
  return power_of_two ? 0.25f * (1 << bits % 2) : 0.25f + uniform(bits);
}
