// A list of operations, with the parameters of each. One that has none takes no room.
#pragma once
#include "kernels/gemm/epilogue/operation.cuh"

namespace gemm {

template <class... Operations>
struct List {
  __forceinline__ void move_to(const auto&) {}
};

template <class First, class... Rest>
struct List<First, Rest...> {
  [[no_unique_address]] First first;
  [[no_unique_address]] List<Rest...> rest;

  // A plan names the operations' parameters as if they were the list's own.
  static constexpr void describe(const parameters::Cursor& at) {
    at.enter<First>("", OFFSET_OF(List, first));
    at.enter<List<Rest...>>("", OFFSET_OF(List, rest));
  }

  __forceinline__ void move_to(const auto& index) {
    if constexpr (requires { first.move_to(index); }) first.move_to(index);
    rest.move_to(index);
  }
};

template <int INDEX, class... Operations>
__forceinline__ const auto& get(const List<Operations...>& list) {
  if constexpr (INDEX == 0)
    return list.first;
  else
    return get<INDEX - 1>(list.rest);
}

}  // namespace gemm
