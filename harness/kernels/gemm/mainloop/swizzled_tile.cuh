// One step of K of one operand in shared memory, in either layout.
#pragma once
#include "parameters.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

namespace gemm {

// The `edge` map's box has just the rows that are left over after the last whole box.
struct OperandMaps {
  const TensorMap &whole, &edge;
};

// ROWS by BLOCK_K elements, in lines of 128 bytes, which is the width of the swizzle.
//
// With K contiguous, a line is a row. In an MN-major operand, a line is 64 rows at one k, and the
// tile is a run of BLOCK_K lines for every 64 rows.
//
// Each way to fill it is a kind of `OperandTile`, which replaces what it needs of:
//
//   Array    a kernel parameter, for what its tensor maps do not say
//   Source   what the producer knows of one tile's operand; `bytes` is what lands in a step
//   Copier   the same for each of COPY_THREADS threads, where TMA cannot do the loading
template <class Operand, int ROWS>
struct alignas(1024) SwizzledTile {
  static constexpr bool MN_MAJOR = Operand::MN_MAJOR;
  static constexpr int BLOCK_K = 128 * 8 / Operand::BITS;
  static constexpr int RUNS = MN_MAJOR ? ceil_div(ROWS, 64) : 1, LINES = MN_MAJOR ? BLOCK_K : ROWS;
  static constexpr int BYTES_PER_WGMMA = MN_MAJOR ? 16 * 128 : 32;  // how far one moves along K
  uint8_t lines[RUNS][LINES][128];

  struct Array {};
  static constexpr int COPY_THREADS = 0;
  struct Copier {
    __forceinline__ Copier(const auto&...) {}
    __forceinline__ void copy(const auto&...) const {}
  };

  // In both layouts, row 64i starts 64i lines in.
  __forceinline__ uint8_t* line(int number) { return &lines[0][0][0] + number * 128; }
  __forceinline__ ptx::OperandDescriptor descriptor(int row = 0) const {
    return ptx::OperandDescriptor::swizzled(&lines[0][0][0] + row * 128,
                                            MN_MAJOR ? BLOCK_K * 128 : 16);
  }
};

}  // namespace gemm
