// A warp's way from its sums to D: the epilogue, then a store, in pieces of 16 by 64.
//
// As many pieces as there are spare registers for are held back, and dealt with a slice at a time
// between the next tile's multiplies. With a cheap epilogue they are held finished and rounded. With
// a costly one they are held raw, in twice the registers, so that the epilogue is hidden as well.
#pragma once
#include "gemm/piece.cuh"
#include "matmul/epilogue.cuh"
#include "matmul/pipeline.cuh"
#include "matmul/schedule/grid.cuh"
#include "static_for.cuh"

// With half a ring, and few registers, a block leaves room on its SM for the next launch to wait.
constexpr bool LEAN = RING_KIB <= 108;

// An fp32 piece goes through shared memory in two halves, as if it were twice as many 16-bit columns.
constexpr int HALVES = sizeof(Output) / 2;
constexpr bool THROUGH_SHARED =
    D_ACCESS == Access::vectors || (HALVES == 1 && D_ACCESS == Access::rows);
EXPORT(TMA_STORES, HALVES == 1 && D_ACCESS == Access::vectors && !LEAN)
constexpr bool HOLDS_RAW =
    ACTIVATION > Activation::relu || HAS_C || GATED || !THROUGH_SHARED || HALVES == 2;
constexpr int PIECES_ACROSS = ceil_div(TILE_N, PIECE_COLS), PIECES = WGMMAS * PIECES_ACROSS;
constexpr int PIECE_SUMS = PIECE_COLS / 2;
constexpr int SPARE_REGISTERS = (LEAN            ? 0
                                 : CONSUMERS < 3 ? 192
                                                 : 112) -
                                SUM_REGISTERS - (HAS_C || !THROUGH_SHARED ? 32 : 0);
constexpr int HELD = smaller(
    PIECES, larger(0, SPARE_REGISTERS) / (HOLDS_RAW ? WEIGHTS * PIECE_SUMS : PIECE_SUMS / 2));
constexpr int SLICES_A_PIECE = HOLDS_RAW ? 2 : 1, SLICES = HELD * SLICES_A_PIECE;

using Narrow = Either<HALVES == 1, Output, fp16>;

// The factors and the bias of a warp's tile, as fp32, where the epilogue need not wait for them.
struct Terms {
  alignas(8) float bias[HAS_BIAS ? TILE_N : 2];
  alignas(8) float column_factor[COLUMNS_SCALED ? TILE_N : 2];
  float row_factor[ROWS_SCALED ? 16 * WGMMAS : 2];
};

class TileStore {
 public:
  __forceinline__ TileStore(const Epilogue& epilogue, const TensorMap& map, Piece<Narrow>& piece,
                            Terms& terms, int warp)
      : epilogue(epilogue), map(map), piece(piece), terms(terms), warp(warp) {}

  // Call when the last tile's slices are done, and before this one is stored.
  __forceinline__ void begin(Place corner) {
    row = corner.row + warp_row(warp, 0), col = corner.col;
    if constexpr (HAS_BIAS || ROWS_SCALED) {
      const int lane = ptx::lane();
      __syncwarp();
#pragma unroll
      for (int c = 0; c < TILE_N; c += 32) {
        if (HAS_BIAS && c + lane < TILE_N)
          terms.bias[c + lane] = epilogue.column_bias(col + c + lane);
        if (COLUMNS_SCALED && c + lane < TILE_N)
          terms.column_factor[c + lane] = epilogue.column_factor(col + c + lane);
      }
      if (ROWS_SCALED && lane < 16 * WGMMAS)
        terms.row_factor[lane] = epilogue.row_factor(row + lane / 16 * 64 + lane % 16);
      __syncwarp();
    }
  }

  // A finished tile goes through `store_first`, and then `hold_rest` or, if it is the last one,
  // `store_rest`.
  __forceinline__ void store_first(const Sums& sums) {
    static_for<PIECES - HELD>([&](auto p) { store_now<p>(sums); });
  }
  __forceinline__ void store_rest(const Sums& sums) {
    static_for<PIECES, PIECES - HELD>([&](auto p) { store_now<p>(sums); });
  }
  // Takes the sums even if they are not `wanted`: the compiler must see the held registers
  // overwritten on every path, or it keeps the old ones alive and spills.
  __forceinline__ void hold_rest(const Sums& sums, bool wanted) {
    static_for<PIECES, PIECES - HELD>([&](auto p) { hold<p>(sums); });
    holding = wanted;
  }

  template <int SLICE>
  __forceinline__ void slice() {
    constexpr int H = SLICE / SLICES_A_PIECE, P = PIECES - HELD + H,
                  WIDTH = PIECE_COLS / SLICES_A_PIECE;
    if (!holding) return;
    if constexpr (HOLDS_RAW) {
      finish<P, SLICE % SLICES_A_PIECE * WIDTH, WIDTH>(raw[H]);
      if constexpr ((SLICE + 1) % SLICES_A_PIECE == 0) store<P, true>(raw[H]);
    } else {
      store_packed<P, true>(packed[H]);
    }
  }

  // TMA must have finished reading the piece before it is refilled, or the block exits.
  __forceinline__ void drain() {
    if constexpr (TMA_STORES && HELD > 0) {
      if (ptx::lane() == 0) ptx::tma_store_wait_read<0>();
      __syncwarp();
    }
  }

 private:
  struct Values {
    float of[WEIGHTS][PIECE_SUMS];
  };
  static constexpr int row_of(int p) { return p / PIECES_ACROSS * 64; }
  static constexpr int col_of(int p) { return p % PIECES_ACROSS * PIECE_COLS; }
  static constexpr int cols_of(int p) { return smaller(PIECE_COLS, TILE_N - col_of(p)); }

  template <int P>
  __forceinline__ static Values values_of(const Sums& sums) {
    Values values;
#pragma unroll
    for (int w = 0; w < WEIGHTS; ++w) {
#pragma unroll
      for (int j = 0; j < cols_of(P) / 2; ++j)
        values.of[w][j] = sums[P / PIECES_ACROSS][(w * TILE_N + col_of(P)) / 2 + j];
    }
    return values;
  }

  template <int P>
  __forceinline__ void store_now(const Sums& sums) {
    Values values = values_of<P>(sums);
    finish<P, 0, PIECE_COLS>(values);
    store<P, false>(values);
  }

  template <int P>
  __forceinline__ void hold(const Sums& sums) {
    Values values = values_of<P>(sums);
    if constexpr (HOLDS_RAW) {
      raw[P - (PIECES - HELD)] = values;
    } else {
      finish<P, 0, PIECE_COLS>(values);
      packed[P - (PIECES - HELD)].template pack<cols_of(P)>(values.of[0]);
    }
  }

  // Applies the epilogue, in place, to WIDTH of the piece's columns.
  template <int P, int FIRST, int WIDTH>
  __forceinline__ void finish(Values& values) {
    const int lane = ptx::lane();
#pragma unroll
    for (int j = FIRST / 2; j < smaller(FIRST + WIDTH, cols_of(P)) / 2; ++j) {
      const int r = j % 4 / 2 * 8 + lane / 4, c = col_of(P) + j / 4 * 8 + lane % 4 * 2 + j % 2;
      const float of_row = ROWS_SCALED ? terms.row_factor[P / PIECES_ACROSS * 16 + r] : 1;
      values.of[0][j] =
          epilogue(values.of[0][j], values.of[WEIGHTS - 1][j],
                   COLUMNS_SCALED ? of_row * terms.column_factor[c] : of_row,
                   HAS_BIAS ? terms.bias[c] : 0, epilogue.residual(row + row_of(P) + r, col + c));
    }
  }

  template <int P, bool HIDDEN>
  __forceinline__ void store(const Values& values) {
    if constexpr (THROUGH_SHARED && HALVES == 2) {
      static_for<ceil_div(cols_of(P), 32)>([&](auto half) {
        piece.fill_with_floats(&values.of[0][16 * half]);
        piece.copy_vectors(output(), row + row_of(P), 2 * (col + col_of(P)) + 64 * half,
                           smaller(64, 2 * cols_of(P) - 64 * half));
      });
    } else if constexpr (THROUGH_SHARED) {
      PackedPiece<Narrow> rounded;
      rounded.template pack<cols_of(P)>(values.of[0]);
      store_packed<P, HIDDEN>(rounded);
    } else {
      const int r = row + row_of(P) + ptx::lane() / 4, c = col + col_of(P) + ptx::lane() % 4 * 2;
#pragma unroll
      for (int j = 0; j < cols_of(P) / 2; j += 2)
        epilogue.write<2>(r + j % 4 * 4, c + j / 4 * 8, &values.of[0][j]);
    }
  }

  // TMA takes the fewest instructions, which counts while wgmma runs. Ordinary stores free the
  // buffer sooner, which counts when nothing else does.
  template <int P, bool HIDDEN>
  __forceinline__ void store_packed(const PackedPiece<Narrow>& rounded) {
    const Rows<Narrow> d = output();
    drain();
    piece.fill(rounded);
    if constexpr (TMA_STORES && HIDDEN && cols_of(P) == PIECE_COLS) {
      ptx::fence_proxy_async();
      __syncwarp();
      if (ptx::lane() == 0) {
        ptx::tma_store(map, col + col_of(P), row + row_of(P), &piece);
        ptx::tma_store_commit();
      }
    } else if constexpr (D_ACCESS == Access::vectors) {
      piece.copy_vectors(d, row + row_of(P), col + col_of(P), cols_of(P));
    } else {
      piece.copy_elements(d, row + row_of(P), col + col_of(P), cols_of(P));
    }
  }

  __forceinline__ Rows<Narrow> output() const {
    return {(Narrow*)epilogue.d.data, HALVES * epilogue.d.row_stride, epilogue.m,
            HALVES * epilogue.n};
  }

  const Epilogue& epilogue;
  const TensorMap& map;
  Piece<Narrow>& piece;
  Terms& terms;
  int warp, row, col;
  bool holding = false;
  Values raw[larger(HELD, 1)];
  PackedPiece<Narrow> packed[larger(HELD, 1)];
};
