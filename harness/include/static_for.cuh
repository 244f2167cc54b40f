// A loop whose counter is a constant, so that it can index registers or be a template argument:
//
//   static_for<4>([&](auto i) { row[i] = load<i>(pointer); });
#pragma once

#include "base.cuh"

// An integer carried by a type. It converts to int wherever one is wanted.
template <int VALUE>
struct Constant {
  static constexpr int value = VALUE;
  __forceinline__ constexpr operator int() const { return VALUE; }
};
template <int VALUE>
constexpr Constant<VALUE> constant{};

// Calls body(constant<FIRST>), ..., body(constant<END - 1>). Halving the range keeps a long loop
// within the compiler's limit on template depth.
template <int END, int FIRST = 0, class Body>
__forceinline__ constexpr void static_for(Body&& body) {
  if constexpr (END - FIRST == 1) {
    body(Constant<FIRST>{});
  } else if constexpr (END - FIRST > 1) {
    static_for<(FIRST + END) / 2, FIRST>(body);
    static_for<END, (FIRST + END) / 2>(body);
  }
}
