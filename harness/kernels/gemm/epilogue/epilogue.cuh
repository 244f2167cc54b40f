// What turns a finished fp32 sum into an output: a list of operations, in order. Every path applies
// it once, and rounds once.
#pragma once
#include "kernels/gemm/epilogue/list.cuh"
#include "kernels/gemm/epilogue/output.cuh"

namespace gemm {

template <class Output, class Operations>
struct Epilogue;

// A kernel parameter, which arguments.py fills.
template <class Output_, class... Operations>
struct Epilogue<Output_, List<Operations...>> {
  using Output = Output_;
  static constexpr int COUNT = sizeof...(Operations), WEIGHTS = 1 + (gates<Operations> || ...);
  static constexpr bool COSTLY = (Operations::COSTLY || ...);
  // What each operation reads. The extra element is there because an array cannot be empty.
  static constexpr bool READS_ROWS[] = {reads_rows<Operations>..., false};
  static constexpr bool READS_COLUMNS[] = {reads_columns<Operations>..., false};
  static constexpr bool READS_ELEMENTS[] = {reads_elements<Operations>..., false};
  static constexpr bool GATES[] = {gates<Operations>..., false};
  static constexpr int ELEMENT_READERS = (reads_elements<Operations> + ... + 0);
  static constexpr bool ALL_IN_VECTORS = (reads_vectors<Operations> + ... + 0) == ELEMENT_READERS;
  static constexpr bool CHANGES_UP[] = {changes_up<Operations>..., false};
  static constexpr bool SAVES = (saves<Operations> || ...),
                        QUANTISES = (quantises<Operations> || ...);
  static constexpr int SAVER = [] {  // the operation that does, or COUNT
    int before = 0;
    static_cast<void>(((saves<Operations> || (++before, false)) || ...));
    return before;
  }();
  using Inputs = float[COUNT + 1];  // one for each operation
  template <int I>
  using ElementOf = typename decltype(copy_of(get<I>(List<Operations...>{}).elements()))::Element;

  Output d;
  [[no_unique_address]] List<Operations...> operations;

  static constexpr void describe(const parameters::Cursor& at) {
    at.enter<Output>("d", OFFSET_OF(Epilogue, d));
    at.enter<List<Operations...>>("", OFFSET_OF(Epilogue, operations));
  }

  // For one product of a batch or group, whose rows of D stop before `end_row`.
  __forceinline__ Epilogue of_product(const auto& index, int end_row) const {
    Epilogue own = *this;
    own.d.data += d.batch.offset(index), own.d.m = end_row;
    own.operations.move_to(index);
    return own;
  }

  // Of operation I, or 1 if it has none.
  template <int I>
  __forceinline__ float row_value(int row) const {
    if constexpr (READS_ROWS[I])
      return get<I>(operations).row_value(Index{row, d.m});
    else
      return 1;
  }
  template <int I>
  __forceinline__ float column_value(int col) const {
    if constexpr (READS_COLUMNS[I])
      return get<I>(operations).column_value(Index{col, d.n});
    else
      return 1;
  }

  // The inputs of the operations from I on that have one for each output.
  template <int I = 0>
  __forceinline__ void load_elements(Inputs& inputs, int row, int col) const {
    if constexpr (READS_ELEMENTS[I])
      inputs[I] = row < d.m && col < d.n ? get<I>(operations).elements().at(row, col) : 0;
    if constexpr (I < COUNT) load_elements<I + 1>(inputs, row, col);
  }

  // The output, not yet rounded.
  __forceinline__ float apply(float x, float up, const Inputs& inputs) const {
    apply_range<0, COUNT>(x, up, inputs);
    return x;
  }

  // Turns the two sums into what is saved of them, and gives the output for one of those.
  template <int I = SAVER>
  __forceinline__ void apply_until_saved(float& x, float& up, const Inputs& inputs) const {
    apply_range<0, I>(x, up, inputs);
    const auto& saver = get<I>(operations);
    if constexpr (requires { saver.template to_save<Output>(x, x); })
      x = saver.template to_save<Output>(x, inputs[I]);
  }
  __forceinline__ Output saved(int weight) const { return get<SAVER>(operations).saved(d, weight); }

  // For sums that were added up in memory: finishes and writes four neighbours of a row.
  __forceinline__ void finish_four(int row, int col, float4 sum, float4 up) const {
    float values[4] = {sum.x, sum.y, sum.z, sum.w};
    const float ups[4] = {up.x, up.y, up.z, up.w};
    [[maybe_unused]] float to_save[2][4];
    Inputs of_row;
    load_row(of_row, row);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      Inputs inputs;
      load_column(inputs, of_row, col + j);
      load_elements(inputs, row, col + j);
      if constexpr (SAVES)
        apply_until_saved(to_save[0][j] = values[j], to_save[1][j] = ups[j], inputs);
      values[j] = apply(values[j], ups[j], inputs);
    }
    if constexpr (SAVES)
      for (int w = 0; w < WEIGHTS; ++w) saved(w).template write<4>(row, col, to_save[w]);
    d.template write<4>(row, col, values);
  }

 private:
  // Each of these goes through the operations from I on.
  template <int I = 0>
  __forceinline__ void load_row(Inputs& inputs, int row) const {
    inputs[I] = row_value<I>(row);
    if constexpr (I < COUNT) load_row<I + 1>(inputs, row);
  }

  template <int I = 0>
  __forceinline__ void load_column(Inputs& inputs, const Inputs& of_row, int col) const {
    inputs[I] = of_row[I] * column_value<I>(col);
    if constexpr (I < COUNT) load_column<I + 1>(inputs, of_row, col);
  }

  template <int I, int END>
  __forceinline__ void apply_range(float& x, float& up, const Inputs& inputs) const {
    if constexpr (I < END) {
      constexpr bool TAKES_UP = GATES[I];
      x = get<I>(operations).template apply<Output>(x, TAKES_UP ? up : inputs[I]);
      if constexpr (CHANGES_UP[I]) up = get<I>(operations).apply_to_up(up, inputs[I]);
      apply_range<I + 1, END>(x, up, inputs);
    }
  }
};

}  // namespace gemm
