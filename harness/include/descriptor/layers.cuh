// The layers of a TensorDescriptor: strides at the bottom, and a layer of steps for each transform.
#pragma once

#include "descriptor/steps.cuh"

namespace tensor {

// A list of lengths and strides. Each stride keeps its own type, so a constant one stays constant.
struct NoAxes {
  constexpr int64_t last() const { return 0; }
};
template <int LENGTH, class Stride, class Rest>
struct Axis {
  Stride stride;
  Rest rest;

  __forceinline__ constexpr int64_t last() const {
    return int64_t{LENGTH - 1} * stride + rest.last();
  }
  template <int D, int RANK>
  __forceinline__ constexpr auto dot(const Ints<RANK>& point) const {
    if constexpr (D + 1 == RANK)
      return point.at[D] * stride;
    else
      return point.at[D] * stride + rest.template dot<D + 1>(point);
  }
};

template <int VALUE>
constexpr Constant<VALUE> as_stride(Constant<VALUE>) {
  static_assert(VALUE >= 0, "a constant stride cannot be negative");
  return {};
}
__forceinline__ constexpr int64_t as_stride(int64_t value) { return value; }

template <int LENGTH, int... LENGTHS>
__forceinline__ constexpr auto axes(auto stride, auto... strides) {
  using Stride = decltype(as_stride(stride));
  if constexpr (sizeof...(LENGTHS) == 0) {
    return Axis<LENGTH, Stride, NoAxes>{as_stride(stride), {}};
  } else {
    auto rest = axes<LENGTHS...>(strides...);
    return Axis<LENGTH, Stride, decltype(rest)>{as_stride(stride), rest};
  }
}

template <int LENGTH, int... LENGTHS>
constexpr auto packed_axes() {
  if constexpr (sizeof...(LENGTHS) == 0)
    return Axis<LENGTH, Constant<1>, NoAxes>{};
  else
    return Axis<LENGTH, Constant<(LENGTHS * ...)>, decltype(packed_axes<LENGTHS...>())>{};
}

template <class Axes, int... LENGTHS>
struct Strided {
  static constexpr int RANK = sizeof...(LENGTHS);
  Axes axes;

  template <int D>
  static constexpr int length() {
    return Ints<RANK>{LENGTHS...}.at[D];
  }
  __forceinline__ constexpr auto offset(const Ints<RANK>& point) const {
    return axes.template dot<0>(point);
  }
  __forceinline__ constexpr auto span() const { return offset({(LENGTHS - 1)...}) + 1; }
  static __forceinline__ constexpr bool is_valid(const Ints<RANK>&) { return true; }
};

// How often the steps name their least and most used dimensions.
struct Uses {
  int least = 1, most = 1;
};
template <class... Steps>
constexpr Uses count_uses(int rank, bool of_upper) {
  Uses uses;
  for (int d = 0; d < rank; ++d) {
    const int count = (0 + ... + (of_upper ? Steps::upper_uses(d) : Steps::lower_uses(d)));
    uses = {smaller(uses.least, count), larger(uses.most, count)};
  }
  return uses;
}

template <class Below, class... Steps>
constexpr auto upper_lengths() {
  constexpr int RANK = (0 + ... + Steps::UPPERS);
  constexpr Uses LOWER = count_uses<Steps...>(Below::RANK, false);
  constexpr Uses UPPER = count_uses<Steps...>(RANK, true);
  constexpr bool EXIST = (Steps::lower_within(Below::RANK) && ...);
  static_assert(EXIST, "a lower dimension does not exist");
  static_assert(LOWER.most == 1, "a lower dimension is used twice");
  static_assert(LOWER.least == 1, "a lower dimension is left out: keep it with pass_through");
  static_assert(UPPER.most == 1, "an upper dimension is used twice");
  static_assert(UPPER.least == 1, "an upper dimension is left out: number them from 0, no gaps");
  Ints<RANK> lengths{};
  if constexpr (EXIST && UPPER.least == 1) (Steps::template write_lengths<Below>(lengths), ...);
  return lengths;
}

template <class Below, class... Steps>
struct Transformed {
  static constexpr int RANK = (0 + ... + Steps::UPPERS);
  // Working out the lengths checks the steps, even if the descriptor is never used.
  static_assert(upper_lengths<Below, Steps...>().at[0] >= 0);
  Below below;

  template <int D>
  static constexpr int length() {
    return upper_lengths<Below, Steps...>().at[D];
  }
  __forceinline__ constexpr auto offset(const Ints<RANK>& point) const {
    return below.offset(descend(point));
  }
  __forceinline__ constexpr auto span() const { return below.span(); }
  static __forceinline__ constexpr bool is_valid(const Ints<RANK>& point) {
    return (Steps::template is_valid<Below>(point) && ...) && Below::is_valid(descend(point));
  }
  static __forceinline__ constexpr Ints<Below::RANK> descend(const Ints<RANK>& point) {
    Ints<Below::RANK> lowered{};
    (Steps::template descend<Below>(point, lowered), ...);
    return lowered;
  }
};

}  // namespace tensor
