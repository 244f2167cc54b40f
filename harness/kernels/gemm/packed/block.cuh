// The layout of a packed 4-bit weight. spec/aspects/packed_weights.py describes it in full.
//
// A format of codes has a `Block`, a `Group` that holds what `decode` needs of one row's scale and
// zero, and `value`, which gives the same number for one code on any GPU.
#pragma once
#include "kernels/gemm/batch.cuh"

namespace gemm {

constexpr int PACKED_ROWS = 64, PACKED_DEPTH = 128;

// One bulk copy brings a block. Lane t of four reads a row's codes[t] with one load. In its word w,
// nibble 4e + j has k = 32w + 8j + 2t + e, so a shift and a mask give one of wgmma's registers.
template <class Scale, int GROUP>
struct PackedBlock {
  static constexpr int GROUPS = PACKED_DEPTH / GROUP;
  uint4 codes[PACKED_ROWS][4];
  Scale scales[PACKED_ROWS][GROUPS];

  __forceinline__ int code(int row, int k) const {
    const uint32_t word = (&codes[row][k % 8 / 2].x)[k / 32];
    return word >> (k % 2 * 16 + k % 32 / 8 * 4) & 15;
  }
};

template <class Block, int RANK>
struct PackedArray {
  const Block* blocks;
  int steps;                 // the blocks of one strip of rows
  int up_row;                // where a gated product's second weight starts
  BatchStrides<RANK> batch;  // in bytes
  NAMED_MEMBERS(PackedArray, blocks, steps, up_row, batch)

  // The first block of the strip that holds this row.
  __forceinline__ const Block* strip(const auto& product, unsigned row) const {
    const Block* first = blocks + int64_t(row / PACKED_ROWS) * steps;
    if constexpr (RANK > 0) return (const Block*)((const char*)first + batch.offset(product.index));
    return first;
  }
};

}  // namespace gemm
