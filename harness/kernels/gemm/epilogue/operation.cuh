// What an operation of the epilogue is. Its data members are its kernel parameters, and it has:
//
//   COSTLY                       whether it takes long enough to be worth hiding behind wgmma
//   apply<Output>(x, input)      its arithmetic, in fp32
//
// It says where its input comes from, if it has one, by having one of these:
//
//   row_value(row), column_value(col)   fetched into shared memory while the tile is multiplied;
//                                       with both, the input is their product
//   elements()                          an `Elements`, which has one for each output
//   GATES                               the input is a second product, A times `up`
//
// And it may have:
//
//   apply_to_up(up, input)       what it makes of that second product
//   move_to(index)               which points it at one matrix of a batch
//   SAVES, saved(d, weight)      an output for the sums as they are when they reach it
//   to_save<Output>(x, input)    or for what this makes of them
#pragma once
#include "kernels/gemm/batch.cuh"
#include "parameters.cuh"
#include "ptx/convert.cuh"

namespace gemm {

// A row or a column, which may be past the edge of D so that a tile needs no special case for that.
// It converts to the nearest one inside.
struct Index {
  int wanted;
  const int& extent;

  __forceinline__ operator int() const { return smaller(wanted, extent - 1); }
};

template <class Operation>
constexpr bool reads_rows = requires(Operation op, Index row) { op.row_value(row); };
template <class Operation>
constexpr bool reads_columns = requires(Operation op, Index col) { op.column_value(col); };
template <class Operation>
constexpr bool reads_elements = requires(Operation op) { op.elements(); };
template <class Operation>
constexpr bool gates = requires { Operation::GATES; };
template <class Operation>
constexpr bool changes_up = requires(Operation op) { op.apply_to_up(0.f, 0.f); };
template <class Operation>
constexpr bool saves = requires { requires Operation::SAVES; };
template <class Operation>
constexpr bool quantises = requires { Operation::QUANTISES; };

// The quick forms' error is known only on Hopper, where a 16-bit result cannot show it.
template <class Output>
constexpr bool has_quick_activations = Output::BITS == 16 && __CUDA_ARCH__ == 900;

// A vector in global memory, or a batch of them.
template <class T, int RANK = 0>
struct Line {
  [[no_unique_address]] BatchStrides<RANK> batch;
  const T* data;
  int64_t stride;  // 0 for a single value
  NAMED_MEMBERS(Line, batch, data, stride)

  __forceinline__ void move_to(const auto& index) { data += batch.offset(index); }
  __forceinline__ float at(int index) const { return ptx::to_float(data[index * stride]); }
};

// A matrix of D's shape, or a batch of them. IN_VECTORS: it is 16-bit, with rows on 16 bytes.
template <class T, int RANK, bool IN_VECTORS_>
struct Elements {
  using Element = T;
  static constexpr bool IN_VECTORS = IN_VECTORS_;
  [[no_unique_address]] BatchStrides<RANK> batch;
  const T* data;
  int64_t row_stride, col_stride;
  NAMED_MEMBERS(Elements, batch, data, row_stride, col_stride)

  __forceinline__ void move_to(const auto& index) { data += batch.offset(index); }
  __forceinline__ float at(int row, int col) const {
    return ptx::to_float(data[row * row_stride + col * col_stride]);
  }
};

template <class Source>
Source copy_of(const Source&);  // only for its type
template <class Operation>
using ElementsOf = decltype(copy_of(Operation{}.elements()));
template <class Operation>
constexpr bool reads_vectors = requires { requires ElementsOf<Operation>::IN_VECTORS; };

}  // namespace gemm
