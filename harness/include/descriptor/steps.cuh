// A step is a transform with the dimensions that it joins: lower<...> names those of the old
// descriptor, upper<...> those of the new one.
#pragma once

#include "descriptor/transforms.cuh"

namespace tensor {

template <int... D>
struct Lower {};
template <int... D>
struct Upper {};
template <int... D>
constexpr Lower<D...> lower{};
template <int... D>
constexpr Upper<D...> upper{};

template <class Transform, class LowerDimensions, class UpperDimensions>
struct Step;
template <class Transform, int... L, int... U>
struct Step<Transform, Lower<L...>, Upper<U...>> {
  static constexpr int UPPERS = sizeof...(U);
  static constexpr int lower_uses(int d) { return ((L == d) + ...); }
  static constexpr int upper_uses(int d) { return ((U == d) + ...); }
  static constexpr bool lower_within(int rank) { return ((0 <= L && L < rank) && ...); }

  template <class Below, int RANK>
  static constexpr void write_lengths(Ints<RANK>& lengths) {
    constexpr auto own = Transform::template lengths<Below::template length<L>()...>();
    int next = 0;
    ((lengths.at[U] = own.at[next++]), ...);
  }

  template <class Below, int RANK>
  static __forceinline__ constexpr void descend(const Ints<RANK>& above, Ints<Below::RANK>& below) {
    const auto own = Transform::template to_lower<Below::template length<L>()...>(above.at[U]...);
    int next = 0;
    ((below.at[L] = own.at[next++]), ...);
  }

  template <class Below, int RANK>
  static __forceinline__ constexpr bool is_valid(const Ints<RANK>& above) {
    if constexpr (requires { Transform::template is_valid<1>(0); })
      return Transform::template is_valid<Below::template length<L>()...>(above.at[U]...);
    else
      return true;
  }
};

// Keeps a dimension, perhaps in a new place.
template <int... L, int... U>
constexpr auto pass_through(Lower<L...>, Upper<U...>) {
  static_assert(sizeof...(L) == 1 && sizeof...(U) == 1,
                "pass_through: name one lower and one upper dimension");
  return Step<PassThrough, Lower<L...>, Upper<U...>>{};
}

// Splits a dimension into several, of which the last runs fastest.
template <int... LENGTHS, int... L, int... U>
constexpr auto unmerge(Lower<L...>, Upper<U...>) {
  static_assert(sizeof...(L) == 1 && sizeof...(U) == sizeof...(LENGTHS) && sizeof...(U) > 0,
                "unmerge: name one lower dimension, and an upper one for each length");
  static_assert(((LENGTHS > 0) && ...), "every length must be at least 1");
  return Step<Unmerge<LENGTHS...>, Lower<L...>, Upper<U...>>{};
}

// Joins dimensions into one. The last that is named runs fastest.
template <int... L, int... U>
constexpr auto merge(Lower<L...>, Upper<U...>) {
  static_assert(sizeof...(L) > 0 && sizeof...(U) == 1,
                "merge: name some lower dimensions and one upper one");
  return Step<Merge, Lower<L...>, Upper<U...>>{};
}

// Walks a dimension with strides: a slice, a sliding window or, with stride 0, a broadcast.
template <int... LENGTHS, int... L, int... U, int... STRIDES>
constexpr auto embed(Lower<L...>, Upper<U...>, Constant<STRIDES>...) {
  static_assert(sizeof...(L) == 1 && sizeof...(U) == sizeof...(LENGTHS) && sizeof...(U) > 0,
                "embed: name one lower dimension, and an upper one for each length");
  static_assert(sizeof...(STRIDES) == sizeof...(LENGTHS), "give one stride for each length");
  static_assert(((LENGTHS > 0) && ...), "every length must be at least 1");
  return Step<Embed<void(Constant<STRIDES>...), LENGTHS...>, Lower<L...>, Upper<U...>>{};
}

// Lengthens a dimension with coordinates that have no element: ask is_valid before offset.
template <int BEFORE, int AFTER, int... L, int... U>
constexpr auto pad(Lower<L...>, Upper<U...>) {
  static_assert(sizeof...(L) == 1 && sizeof...(U) == 1,
                "pad: name one lower and one upper dimension");
  return Step<Pad<BEFORE, AFTER>, Lower<L...>, Upper<U...>>{};
}

// Sends (row, column) to (row, column ^ row % columns).
template <int... L, int... U>
constexpr auto xor_swizzle(Lower<L...>, Upper<U...>) {
  static_assert(sizeof...(L) == 2 && sizeof...(U) == 2,
                "xor: name two lower and two upper dimensions");
  return Step<Xor, Lower<L...>, Upper<U...>>{};
}

}  // namespace tensor
