// A TensorDescriptor maps coordinates to an offset, in elements, through a tree of transforms.
// A 64x64 tile of a pitched matrix, seen as [thread, i, j] with a 4x4 block for each thread:
//
//   using namespace tensor;
//   const auto tile = strided<64, 64>(pitch, constant<1>);                   // [row, col]
//   const auto blocks = tile.transform(unmerge<16, 4>(lower<0>, upper<0, 2>),
//                                      unmerge<16, 4>(lower<1>, upper<1, 3>));  // [y, x, i, j]
//   const auto mine = blocks.transform(merge(lower<0, 1>, upper<0>),
//                                      pass_through(lower<2>, upper<1>),
//                                      pass_through(lower<3>, upper<2>));    // [thread, i, j]
//   static_for<mine.length<1>()>([&](auto i) { rows[i] = load(x + mine.offset(thread, i, 0)); });
//
// The tree is all in the type: a descriptor holds only its run-time strides. The steps are in
// descriptor/steps.cuh, and the manual is docs/tensor-descriptor.md.
#pragma once

#include "descriptor/layers.cuh"

namespace tensor {

template <class Top>
struct TensorDescriptor {
  static constexpr int RANK = Top::RANK;
  Top top;

  template <int D>
  static constexpr int length() {
    static_assert(0 <= D && D < RANK, "length: the descriptor has no such dimension");
    return Top::template length<D>();
  }

  // The elements that a buffer needs to hold every offset.
  __forceinline__ constexpr auto span() const { return top.span(); }

  // An int if every stride is a constant, else an int64_t. Coordinates are not checked.
  __forceinline__ constexpr auto offset(auto... coordinates) const {
    return top.offset(point(coordinates...));
  }

  // False in padding, where the offset means nothing.
  __forceinline__ constexpr bool is_valid(auto... coordinates) const {
    return Top::is_valid(point(coordinates...));
  }

  // Between them, the steps name every old dimension once and every new one once.
  template <class... Steps>
  __forceinline__ constexpr auto transform(Steps...) const {
    return TensorDescriptor<Transformed<Top, Steps...>>{{top}};
  }

 private:
  static __forceinline__ constexpr Ints<RANK> point(auto... coordinates) {
    static_assert(sizeof...(coordinates) == RANK, "give one coordinate for each dimension");
    return {static_cast<int>(coordinates)...};
  }
};

// A stride is constant<N>, or any run-time integer.
template <int... LENGTHS>
__forceinline__ constexpr auto strided(auto... strides) {
  static_assert(sizeof...(strides) == sizeof...(LENGTHS), "give one stride for each length");
  static_assert(sizeof...(LENGTHS) > 0, "a descriptor needs at least one dimension");
  static_assert(((LENGTHS > 0) && ...), "every length must be at least 1");
  using Axes = decltype(axes<LENGTHS...>(strides...));
  if constexpr (same_type<decltype(Axes{}.template dot<0>(Ints<sizeof...(LENGTHS)>{})), int>)
    static_assert(Axes{}.last() < (int64_t{1} << 31) - 1,
                  "the offsets do not fit an int: pass a stride as an int64_t");
  return TensorDescriptor<Strided<Axes, LENGTHS...>>{{axes<LENGTHS...>(strides...)}};
}

// Row-major, with no gaps.
template <int... LENGTHS>
__forceinline__ constexpr auto packed() {
  static_assert(sizeof...(LENGTHS) > 0, "a descriptor needs at least one dimension");
  static_assert(((LENGTHS > 0) && ...), "every length must be at least 1");
  static_assert((int64_t{LENGTHS} * ... * 1) < (int64_t{1} << 31),
                "the offsets do not fit an int: pass a stride as an int64_t");
  return TensorDescriptor<Strided<decltype(packed_axes<LENGTHS...>()), LENGTHS...>>{};
}

}  // namespace tensor
