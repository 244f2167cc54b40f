// The transforms of a TensorDescriptor. Each turns upper coordinates, which the user gives, into
// lower ones, which are nearer to memory. BELOW are the lengths of the lower dimensions.
#pragma once

#include "static_for.cuh"

namespace tensor {

template <int N>
struct Ints {
  int at[N];
};

struct PassThrough {
  template <int BELOW>
  static constexpr Ints<1> lengths() {
    return {BELOW};
  }
  template <int BELOW>
  static __forceinline__ constexpr Ints<1> to_lower(int i) {
    return {i};
  }
};

template <int... LENGTHS>
struct Unmerge {
  template <int BELOW>
  static constexpr Ints<sizeof...(LENGTHS)> lengths() {
    static_assert((int64_t{LENGTHS} * ...) == BELOW,
                  "unmerge: the lengths do not multiply out to the lower dimension's length");
    return {LENGTHS...};
  }
  template <int BELOW>
  static __forceinline__ constexpr Ints<1> to_lower(auto... digits) {
    int whole = 0;
    ((whole = whole * LENGTHS + digits), ...);
    return {whole};
  }
};

struct Merge {
  template <int... BELOW>
  static constexpr Ints<1> lengths() {
    static_assert((int64_t{BELOW} * ...) < (int64_t{1} << 31), "merge: a length must fit an int");
    return {(BELOW * ...)};
  }
  // Unsigned, so that a power of two costs a shift and a mask, with no correction for the sign.
  template <int... BELOW>
  static __forceinline__ constexpr Ints<sizeof...(BELOW)> to_lower(uint32_t whole) {
    Ints<sizeof...(BELOW)> digits{};
    static_for<sizeof...(BELOW) - 1>([&](auto back) {
      constexpr int D = sizeof...(BELOW) - 1 - decltype(back)::value;
      constexpr uint32_t LENGTH = Ints<sizeof...(BELOW)>{BELOW...}.at[D];
      digits.at[D] = whole % LENGTH;
      whole /= LENGTH;
    });
    digits.at[0] = whole;
    return digits;
  }
};

template <class Strides, int... LENGTHS>
struct Embed;
template <int... STRIDES, int... LENGTHS>
struct Embed<void(Constant<STRIDES>...), LENGTHS...> {
  template <int BELOW>
  static constexpr Ints<sizeof...(LENGTHS)> lengths() {
    static_assert(((STRIDES >= 0) && ...), "embed: a stride cannot be negative");
    static_assert(((int64_t{LENGTHS - 1} * STRIDES) + ...) < BELOW,
                  "embed: the last element lies beyond the lower dimension's length");
    return {LENGTHS...};
  }
  template <int BELOW>
  static __forceinline__ constexpr Ints<1> to_lower(auto... i) {
    return {(... + (i * STRIDES))};
  }
};

template <int BEFORE, int AFTER>
struct Pad {
  static_assert(BEFORE >= 0 && AFTER >= 0, "pad: the padding cannot be negative");
  template <int BELOW>
  static constexpr Ints<1> lengths() {
    return {BEFORE + BELOW + AFTER};
  }
  template <int BELOW>
  static __forceinline__ constexpr Ints<1> to_lower(int i) {
    return {i - BEFORE};
  }
  template <int BELOW>
  static __forceinline__ constexpr bool is_valid(int i) {
    return (BEFORE == 0 || i >= BEFORE) && (AFTER == 0 || i < BEFORE + BELOW);
  }
};

struct Xor {
  template <int ROWS, int COLUMNS>
  static constexpr Ints<2> lengths() {
    static_assert((COLUMNS & (COLUMNS - 1)) == 0, "xor: the second length must be a power of two");
    return {ROWS, COLUMNS};
  }
  template <int ROWS, int COLUMNS>
  static __forceinline__ constexpr Ints<2> to_lower(int row, int column) {
    return {row, column ^ (row & (COLUMNS - 1))};
  }
};

}  // namespace tensor
