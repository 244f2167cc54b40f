// The operations' values for the rows and columns of one warp's outputs. They are fetched into
// shared memory while the tile is still being multiplied, so that the epilogue need not wait for
// them.
#pragma once
#include "kernels/gemm/coord.cuh"
#include "kernels/gemm/epilogue/epilogue.cuh"
#include "ptx/warp.cuh"

namespace gemm {

template <class Tile, class Epilogue>
class Prefetched {
  static constexpr int COUNT = Epilogue::COUNT;
  static constexpr bool SWAPPED = Tile::SWAPPED;
  static constexpr int ROWS = SWAPPED ? Tile::M : 16 * Tile::STRIPS;
  static constexpr int COLS = SWAPPED ? 16 * Tile::STRIPS : Tile::N;

  // How many operations, from `first` on, read such values.
  static constexpr int readers(const bool (&reads)[COUNT + 1], int first = 0) {
    return first == COUNT ? 0 : reads[first] + readers(reads, first + 1);
  }
  static constexpr int ROW_READERS = readers(Epilogue::READS_ROWS);
  static constexpr int COLUMN_READERS = readers(Epilogue::READS_COLUMNS);
  // Operation I's place among the readers, which are stored last first.
  template <int I>
  static constexpr int AMONG_ROWS = readers(Epilogue::READS_ROWS, I + 1);
  template <int I>
  static constexpr int AMONG_COLUMNS = readers(Epilogue::READS_COLUMNS, I + 1);

 public:
  // By the whole warp. `first` is its first output.
  __forceinline__ void fetch(const Epilogue& epilogue, Coord first) {
    if (ROW_READERS + COLUMN_READERS == 0) return;
    __syncwarp();  // every lane has finished with the last tile's
    for_each<COLS, SWAPPED>(
        [&](int index, int offset) { fetch_column(epilogue, index, first.col + offset); });
    for_each<ROWS, !SWAPPED>(
        [&](int index, int offset) { fetch_row(epilogue, index, first.row + offset); });
    __syncwarp();
  }

  // The inputs of the operations from I on. `row` and `col` count only the warp's own.
  template <int I = 0>
  __forceinline__ void read(int row, int col, typename Epilogue::Inputs& inputs) const {
    inputs[I] = 1;
    if constexpr (Epilogue::READS_ROWS[I]) inputs[I] = rows.of[AMONG_ROWS<I>][row];
    if constexpr (Epilogue::READS_COLUMNS[I]) inputs[I] *= columns.of[AMONG_COLUMNS<I>][col];
    if constexpr (I < COUNT) read<I + 1>(row, col, inputs);
  }

 private:
  template <int I = COUNT>
  __forceinline__ void fetch_column(const Epilogue& epilogue, int index, int col) {
    if constexpr (Epilogue::READS_COLUMNS[I])
      columns.of[AMONG_COLUMNS<I>][index] = epilogue.template column_value<I>(col);
    if constexpr (I > 0) fetch_column<I - 1>(epilogue, index, col);
  }

  template <int I = COUNT>
  __forceinline__ void fetch_row(const Epilogue& epilogue, int index, int row) {
    if constexpr (Epilogue::READS_ROWS[I])
      rows.of[AMONG_ROWS<I>][index] = epilogue.template row_value<I>(row);
    if constexpr (I > 0) fetch_row<I - 1>(epilogue, index, row);
  }

  // On the side of wgmma's left operand, a warp has 16 of every 64.
  template <int LENGTH, bool LEFT>
  __forceinline__ static void for_each(auto visit) {
#pragma unroll
    for (int first = 0; first < LENGTH; first += 32)
      if (const int i = first + ptx::lane(); i < LENGTH) visit(i, LEFT ? i / 16 * 64 + i % 16 : i);
  }

  // An array cannot be empty, so with no readers this has two floats.
  template <int READERS, int LENGTH>
  struct Vectors {
    alignas(8) float of[larger(READERS, 1)][READERS ? LENGTH : 2];
  };
  Vectors<COLUMN_READERS, COLS> columns;
  Vectors<ROW_READERS, ROWS> rows;
};

}  // namespace gemm
