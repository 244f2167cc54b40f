// The operations' values for each of a warp's outputs, such as a residual.
//
// Loading them one by one, as they are needed, would leave the tensor cores waiting for DRAM. So
// they are loaded as vectors while the tile is still being multiplied, into the registers that held
// the tile before. There is room for AHEAD subtiles, and the rest wait in L2.
#pragma once
#include "kernels/gemm/epilogue/epilogue.cuh"
#include "kernels/gemm/epilogue/store/subtile.cuh"
#include "ptx/prefetch.cuh"
#include "static_for.cuh"

namespace gemm {

template <class Epilogue, class Store, int AHEAD>
class Fetched {
  static constexpr int COUNT = Epilogue::COUNT;

 public:
  // One subtile's values, in wgmma's layout.
  struct Arranged {
    uint32_t pairs[COUNT][SUBTILE_SUMS / 2];

    __forceinline__ void read(int j, typename Epilogue::Inputs& inputs) const {
      for_each_reader([&](auto i) {
        using Element = typename Epilogue::template ElementOf<i>;
        inputs[i] = ptx::to_float(Element{uint16_t(pairs[i][j / 2] >> j % 2 * 16)});
      });
    }
  };

  template <int SUBTILE>
  __forceinline__ void load(const Epilogue& epilogue, Coord corner) {
    for_each_vector(epilogue, corner, [&](auto i, int v, const uint4* from, bool is_inside) {
      vectors[SUBTILE % AHEAD][i][v] = is_inside ? *from : uint4{};
    });
  }

  __forceinline__ static void prefetch(const Epilogue& epilogue, Coord corner) {
    for_each_vector(epilogue, corner, [](auto, int, const uint4* from, bool is_inside) {
      if (is_inside) ptx::prefetch_l2(from);
    });
  }

  // By the whole warp, while nothing else uses its buffer.
  template <int SUBTILE>
  __forceinline__ Arranged arrange(typename Store::Buffer& buffer) const {
    Arranged arranged;
    for_each_reader([&](auto i) {
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) {
        const Coord at = Store::vector_at(v);
        buffer.chunk(at.row, at.col / 8) = vectors[SUBTILE % AHEAD][i][v];
      }
      __syncwarp();  // the lanes read what other lanes wrote
      Store::read_back(buffer, arranged.pairs[i]);
      __syncwarp();
    });
    return arranged;
  }

 private:
  static constexpr int VECTORS = SUBTILE_SUMS / 8;  // of 16 bytes, in one lane

  __forceinline__ static void for_each_reader(auto visit) {
    static_for<COUNT>([&](auto i) {
      if constexpr (Epilogue::READS_ELEMENTS[i]) visit(i);
    });
  }

  __forceinline__ static void for_each_vector(const Epilogue& epilogue, Coord corner, auto visit) {
    for_each_reader([&](auto i) {
      const auto& elements = get<i>(epilogue.operations).elements();
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) {
        const int row = corner.row + Store::vector_at(v).row;
        const int col = corner.col + Store::vector_at(v).col;
        visit(i, v, (const uint4*)(elements.data + row * elements.row_stride + col),
              row < epilogue.d.m && col < epilogue.d.n);
      }
    });
  }

  uint4 vectors[AHEAD][COUNT][VECTORS];  // the compiler keeps only the readers'
};

}  // namespace gemm
