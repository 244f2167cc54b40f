// A warp's way from its accumulators to D: the epilogue and then a store, in subtiles of 16 by 64.
//
// The tensor cores would idle while that is done. So as many subtiles as there are spare registers
// for are held back, and written a slice at a time between the next tile's steps. With a cheap
// epilogue they are held finished and packed. With a costly one they are held raw, as fp32 in more
// registers, so that the epilogue is hidden as well.
#pragma once
#include "kernels/gemm/epilogue/fetched.cuh"
#include "kernels/gemm/epilogue/interleaved.cuh"
#include "kernels/gemm/epilogue/prefetched.cuh"
#include "kernels/gemm/epilogue/store/subtile.cuh"
#include "kernels/gemm/epilogue/store/target.cuh"
#include "kernels/gemm/quantise.cuh"
#include "static_for.cuh"

namespace gemm {

// REGISTERS is all that a consumer thread has, or 0 to hold nothing back.
template <class Mainloop, class Epilogue, class Store, int REGISTERS, class Target = WholeMatrix>
class TileWriter {
  using Tile = typename Mainloop::Tile;
  using Accumulators = typename Tile::Accumulators;
  using Output = typename Epilogue::Output;
  static constexpr bool SWAPPED = Tile::SWAPPED;
  static constexpr int WEIGHTS = Tile::WEIGHTS, WIDTH = SWAPPED ? Tile::M : Tile::N;
  static constexpr int ACROSS = ceil_div(WIDTH, SUBTILE_COLS), SUBTILES = Tile::STRIPS * ACROSS;
  static_assert(WEIGHTS == Epilogue::WEIGHTS,
                "the tile must have the weights that the epilogue gates");

  static constexpr int READERS = Epilogue::ELEMENT_READERS;
  static constexpr bool FETCHES = READERS > 0 && Epilogue::ALL_IN_VECTORS&& Store::READS_BACK;
  // These allowances are what ptxas was found to need. With less, it spills or serialises wgmma.
  static constexpr bool HOLDS_RAW = (Epilogue::COSTLY && !FETCHES) || !Store::PACKS;
  static constexpr int WORKING_REGISTERS = HOLDS_RAW || Tile::CONSUMERS == 3 ? 48 : 40;
  static constexpr int ADDRESS_REGISTERS = (READERS && !FETCHES) || Store::SCATTERS ? 32 : 0;
  static constexpr int SPARE_REGISTERS = smaller(192, REGISTERS - WORKING_REGISTERS) -
                                         Mainloop::ACCUMULATOR_REGISTERS - ADDRESS_REGISTERS;

  struct Raw {
    float of[WEIGHTS][SUBTILE_SUMS];
  };
  using Packed = typename Store::Packed;
  static constexpr int SUBTILE_REGISTERS = (HOLDS_RAW ? sizeof(Raw) : sizeof(Packed)) / 4;
  static constexpr int HELD =
      Epilogue::SAVES || Epilogue::QUANTISES
          ? 0
          : smaller(SUBTILES, larger(0, SPARE_REGISTERS) / SUBTILE_REGISTERS);
  static constexpr int FIRST_HELD = SUBTILES - HELD, SLICES_PER_SUBTILE = HOLDS_RAW ? 4 : 1;
  static constexpr int AHEAD = smaller(
      SUBTILES, larger(1, (SPARE_REGISTERS - 32 * Epilogue::SAVES) / (16 * larger(READERS, 1))));
  struct Nothing {
    struct Arranged {};
  };
  using Fetched = Either<FETCHES, gemm::Fetched<Epilogue, Store, AHEAD>, Nothing>;

 public:
  static constexpr int SLICES = HELD * SLICES_PER_SUBTILE;
  // TMA takes the fewest instructions, which counts while wgmma runs. Ordinary stores free the
  // buffer sooner, which counts when nothing else does. So only held subtiles go by TMA.
  static constexpr bool TAKES_MAP = Store::CAN_USE_TMA && REGISTERS > 0;

  __forceinline__ TileWriter(const Epilogue& epilogue, Target target,
                             typename Store::Buffer& buffer, Prefetched<Tile, Epilogue>& prefetched,
                             int warp)
      : epilogue(epilogue), target(target), buffer(buffer), prefetched(prefetched), warp(warp) {}

  // Call when the last tile's slices are done, and before this one is written.
  __forceinline__ void begin(Coord corner) {
    first = corner;
    first = output_at<SWAPPED>(first, Tile::strip_row(warp), 0);
    prefetched.fetch(epilogue, first);
    if constexpr (FETCHES) {
      static_for<AHEAD>([&](auto s) { fetched.template load<s>(epilogue, corner_of(s)); });
      static_for<SUBTILES, AHEAD>([&](auto s) { Fetched::prefetch(epilogue, corner_of(s)); });
    }
  }

  // A finished tile goes through `write_first`, and then `hold_rest` or, if it is the last one,
  // `write_rest`.
  __forceinline__ void write_first(const Accumulators& accumulators) {
    if constexpr (Epilogue::QUANTISES)
      write_quantised(accumulators);
    else
      static_for<FIRST_HELD>([&](auto s) { write_now<s>(accumulators); });
  }
  __forceinline__ void write_rest(const Accumulators& accumulators) {
    static_for<SUBTILES, FIRST_HELD>([&](auto s) { write_now<s>(accumulators); });
  }
  // Takes the sums even if they are not `wanted`: the compiler must see the held registers
  // overwritten on every path, or it keeps the old ones alive and spills.
  __forceinline__ void hold_rest(const Accumulators& accumulators, bool wanted) {
    static_for<SUBTILES, FIRST_HELD>([&](auto s) { hold<s>(accumulators); });
    holding = wanted;
  }

  // In place of a tile, for a warp that has no rows in it.
  __forceinline__ void flush() {
    static_for<SLICES>([&](auto slice) { write_slice<slice>(); });
    holding = false;
  }

  template <int SLICE>
  __forceinline__ void write_slice() {
    constexpr int H = SLICE / SLICES_PER_SUBTILE, S = FIRST_HELD + H;
    constexpr int COLS = SUBTILE_COLS / SLICES_PER_SUBTILE;
    if (!holding) return;
    if constexpr (HOLDS_RAW) {
      finish<S, SLICE % SLICES_PER_SUBTILE * COLS, COLS>(held_raw[H]);
      if constexpr ((SLICE + 1) % SLICES_PER_SUBTILE == 0)
        store<S, true>(held_raw[H].of[0], epilogue.d);
    } else {
      store<S, true>(held_packed[H], epilogue.d);
    }
  }

  // TMA must have finished reading the buffer before it is refilled, or the block exits.
  __forceinline__ void drain() {
    if constexpr (TAKES_MAP && HELD > 0) {
      if (ptx::lane() == 0) ptx::tma_store_wait_read<0>();
      __syncwarp();
    }
  }

 private:
  // Of subtile `s`, among the warp's accumulators.
  static constexpr int row_of(int s) { return s / ACROSS * 64; }
  static constexpr int col_of(int s) { return s % ACROSS * SUBTILE_COLS; }
  static constexpr int cols_of(int s) { return smaller(SUBTILE_COLS, WIDTH - col_of(s)); }
  __forceinline__ Coord corner_of(int s) const {
    return output_at<SWAPPED>(first, row_of(s), col_of(s));
  }

  template <int S>
  __forceinline__ static Raw sums_of(const Accumulators& accumulators) {
    Raw raw;
#pragma unroll
    for (int w = 0; w < WEIGHTS; ++w) {
      if constexpr (Tile::INTERLEAVED && !SWAPPED) {
        separate<cols_of(S)>(&accumulators[S / ACROSS][col_of(S)], w, raw.of[w]);
      } else {
#pragma unroll
        for (int j = 0; j < cols_of(S) / 2; ++j)
          raw.of[w][j] =
              accumulators[S / ACROSS + SWAPPED * w][(!SWAPPED * w * WIDTH + col_of(S)) / 2 + j];
      }
    }
    return raw;
  }

  template <int S>
  __forceinline__ void write_now(const Accumulators& accumulators) {
    Raw raw = sums_of<S>(accumulators);
    arrange<S>();
    if constexpr (Epilogue::SAVES) save<S>(raw);
    finish<S, 0, SUBTILE_COLS>(raw);
    fetch_after<S>();
    store<S, false>(raw.of[0], epilogue.d);
  }

  template <int S>
  __forceinline__ void arrange() {
    if constexpr (FETCHES) drain(), arranged = fetched.template arrange<S>(buffer);
  }

  template <int S>
  __forceinline__ void fetch_after() {
    if constexpr (FETCHES && S + AHEAD < SUBTILES)
      fetched.template load<S + AHEAD>(epilogue, corner_of(S + AHEAD));
  }

  // Four lanes hold a row's block, in two subtiles.
  __forceinline__ void write_quantised(const Accumulators& accumulators) {
    static_assert(!SWAPPED && SUBTILES == 2 && WIDTH == 128, "a tile must be one block wide");
    Raw raw[2];
    float most[2] = {};  // in the lane's upper and lower row
    static_for<2>([&](auto s) {
      raw[s] = sums_of<s>(accumulators);
      finish<s, 0, SUBTILE_COLS>(raw[s]);
      for_each_sum<s, 0, SUBTILE_COLS>([&](int j, Coord at, auto&) {
        if (at.col < epilogue.d.n)
          most[j % 4 / 2] = larger_magnitude(most[j % 4 / 2], raw[s].of[0][j]);
      });
    });
    const BlockScale scales[2] = {largest_among<4>(most[0]), largest_among<4>(most[1])};
    const int lower = ptx::lane() % 4, row = first.row + 8 * lower + ptx::lane() / 4;
    if (lower < 2 && row < epilogue.d.m && first.col < epilogue.d.n)
      get<Epilogue::COUNT - 1>(epilogue.operations)
          .write_scale(row, first.col, lower ? scales[1].scale : scales[0].scale);
    static_for<2>([&](auto s) {
#pragma unroll
      for (int j = 0; j < SUBTILE_SUMS; ++j) raw[s].of[0][j] *= scales[j % 4 / 2].inverse;
      store<s, false>(raw[s].of[0], epilogue.d);
    });
  }

  template <int S>
  __forceinline__ void save(Raw raw) {
    for_each_sum<S, 0, SUBTILE_COLS>([&](int j, Coord, auto& inputs) {
      epilogue.apply_until_saved(raw.of[0][j], raw.of[WEIGHTS - 1][j], inputs);
    });
#pragma unroll
    for (int w = 0; w < WEIGHTS; ++w) store<S, false>(raw.of[w], epilogue.saved(w));
  }

  template <int S>
  __forceinline__ void hold(const Accumulators& accumulators) {
    Raw raw = sums_of<S>(accumulators);
    if constexpr (HOLDS_RAW) {
      held_raw[S - FIRST_HELD] = raw;
    } else {
      arrange<S>();
      finish<S, 0, SUBTILE_COLS>(raw);
      held_packed[S - FIRST_HELD].template pack<cols_of(S)>(raw.of[0]);
      fetch_after<S>();
    }
  }

  // Applies the epilogue, in place, to COLS of the subtile's columns.
  template <int S, int FIRST, int COLS>
  __forceinline__ void finish(Raw& raw) {
    for_each_sum<S, FIRST, COLS>([&](int j, Coord, auto& inputs) {
      raw.of[0][j] = epilogue.apply(raw.of[0][j], raw.of[WEIGHTS - 1][j], inputs);
    });
  }

  template <int S, int FIRST, int COLS>
  __forceinline__ void for_each_sum(auto visit) {
    const int lane = ptx::lane();
#pragma unroll
    for (int j = FIRST / 2; j < smaller(FIRST + COLS, cols_of(S)) / 2; ++j) {
      const int r = j % 4 / 2 * 8 + lane / 4, c = col_of(S) + j / 4 * 8 + lane % 4 * 2 + j % 2;
      const int own_row = S / ACROSS * 16 + r;
      const Coord at = output_at<SWAPPED>(first, row_of(S) + r, c);
      typename Epilogue::Inputs inputs;
      prefetched.read(SWAPPED ? c : own_row, SWAPPED ? own_row : c, inputs);
      if constexpr (FETCHES)
        arranged.read(j, inputs);
      else
        epilogue.load_elements(inputs, at.row, at.col);
      visit(j, at, inputs);
    }
  }

  template <int S, bool WAS_HELD>
  __forceinline__ void store(const float* finished, const Output& d) {
    if constexpr (Store::PACKS) {
      Packed packed;
      packed.template pack<cols_of(S)>(finished);
      store<S, WAS_HELD>(packed, d);
    } else {
      Store::template store<row_of(S), col_of(S), cols_of(S)>(finished, buffer, d, first);
    }
  }

  template <int S, bool WAS_HELD>
  __forceinline__ void store(const Packed& packed, const Output& d) {
    const Coord corner = corner_of(S);
    drain();
    if constexpr (TAKES_MAP && WAS_HELD && cols_of(S) == SUBTILE_COLS) {
      if (target.clips(corner)) return Store::store_by_tma(packed, buffer, target, corner);
    }
    Store::template store<cols_of(S)>(packed, buffer, d, corner);
  }

  const Epilogue& epilogue;
  Target target;
  typename Store::Buffer& buffer;
  Prefetched<Tile, Epilogue>& prefetched;
  int warp;
  Fetched fetched;
  typename Fetched::Arranged arranged;
  // These pass from one tile to the next. Left uninitialised, each is a register with one write,
  // and ptxas then takes what it worked out from the old value to hold for the new one too.
  Coord first{};  // of the warp's outputs
  bool holding = false;
  Raw held_raw[larger(HELD, 1)]{};  // only one of the two is used
  Packed held_packed[larger(HELD, 1)]{};
};

}  // namespace gemm
