// What a store is. It writes one subtile of a warp's finished sums to D, clipped to D's edges.
//
// A subtile is 16 rows by COLS columns, 64 at most. In wgmma's layout, sum j of lane L is its row
// j % 4 / 2 * 8 + L / 4, and its column j / 4 * 8 + L % 4 * 2 + j % 2. A store has:
//
//   Buffer                                          the warp's 2 KB of shared memory
//   store<ROW, COL, COLS>(sums, buffer, d, first)   for the one at (ROW, COL) of the warp's sums
//   store<COLS>(packed, buffer, d, corner)          in place of that, if it PACKS
//
// It replaces whichever of `StoreDefaults` do not hold for it.
#pragma once
#include "gemm/piece.cuh"
#include "kernels/gemm/coord.cuh"
#include "kernels/gemm/epilogue/output.cuh"
#include "ptx/tma.cuh"

namespace gemm {

constexpr int SUBTILE_COLS = PIECE_COLS, SUBTILE_SUMS = SUBTILE_COLS / 2;  // in one lane

// Where a place among a warp's sums goes in D, if `first` is where they start. In a swapped tile,
// their rows are D's columns.
template <bool SWAPPED>
__forceinline__ Coord output_at(const Coord& first, int row, int col) {
  return {first.row + (SWAPPED ? col : row), first.col + (SWAPPED ? row : col)};
}

// Every store's buffer has this size and alignment, so that the ring does not depend on the store.
template <bool SWAPPED>
struct alignas(SWAPPED ? 16 : 1024) ByteBuffer {
  uint8_t bytes[2048];
};

struct StoreDefaults {
  // Whether `store` takes the sums rounded, as a `Packed`, which is cheaper to hold in registers.
  static constexpr bool PACKS = false;
  struct Packed {};
  static constexpr bool SCATTERS = false;     // works out an address for every element
  static constexpr bool CAN_USE_TMA = false;  // has store_by_tma(packed, buffer, target, corner)
  // Whether it can go the other way. It then has `vector_at(v)`, the place in a subtile of this
  // lane's v-th 16 bytes, and `read_back(buffer, pairs)`, which gives those in wgmma's layout.
  static constexpr bool READS_BACK = false;
};

}  // namespace gemm
