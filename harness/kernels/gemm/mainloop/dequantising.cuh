// The mainloop for 4-bit weights: stage 13's, for any format of codes. The tile is swapped, and each
// consumer decodes its rows of B into registers, from where wgmma takes them.
//
// A step is 128 of K, in halves. One half is decoded while the wgmmas of the one before run. Every
// weight is scaled before it is multiplied, so its bits are the same under every tile.
#pragma once
#include "kernels/gemm/mainloop/operands.cuh"
#include "kernels/gemm/packed/block.cuh"
#include "ptx/bulk.cuh"
#include "ptx/warp.cuh"

namespace gemm {

template <class Tile_, class A, class Codes, int RANK>
struct Dequantising {
  using Tile = Tile_;
  using Cluster = typename Tile::Cluster;
  using Accumulators = typename Tile::Accumulators;
  using Element = typename A::Element;
  using Block = typename Codes::Block;
  using TileA = OperandTile<A, Tile::M, Cluster::N, (Cluster::BLOCKS > 1)>;
  struct TileB {
    static constexpr int BOX_ROWS = 0, BOX_K = 0;
  };
  static_assert(Tile::SWAPPED && Cluster::M == 1 && !A::MN_MAJOR && TileA::BLOCK_K == 64);

  static constexpr int BLOCK_K = PACKED_DEPTH, COPY_THREADS = TileA::COPY_THREADS;
  static constexpr int ACCUMULATOR_REGISTERS =
      Tile::WGMMAS * Tile::BLOCK_N / 2 + 48;  // with weights
  static constexpr bool WAITS_IN_EACH_STEP = false, BUSY_PRODUCER = true,
                        GATHERS = COPY_THREADS > 0;
  // A slot's blocks are one run of strips or, where the up weights lie apart, two.
  static constexpr int RUNS = Tile::INTERLEAVED ? 1 : Tile::WEIGHTS;
  static constexpr int STRIPS = Tile::BLOCK_M / PACKED_ROWS / RUNS;

  struct Arrays {
    typename TileA::Array a;
    PackedArray<Block, RANK> b;
    NAMED_MEMBERS(Arrays, a, b)
  };
  struct Params {
    OperandMaps a, b, up;  // only A has any
    const Arrays& arrays;
  };

  __forceinline__ static void prefetch_maps(const Params& params, int m, int) {
    TileA::prefetch_maps(params.a, m);
  }

  struct Sources {
    typename TileA::Source a;
    const Block* first;
    int steps, strips, up_strip;

    template <class Product = OnlyProduct>
    __forceinline__ Sources(const Params& params, Coord corner, int m, int n,
                            const Product& product = {})
        : a(params.a, params.arrays.a, corner.row, m, product),
          first(params.arrays.b.strip(product, corner.col << Tile::INTERLEAVED)),
          steps(params.arrays.b.steps),
          strips(smaller(STRIPS,
                         ceil_div(larger(0, n - corner.col) << Tile::INTERLEAVED, PACKED_ROWS))),
          up_strip(params.arrays.b.up_row / PACKED_ROWS) {}

    __forceinline__ int bytes() const { return 2 * a.bytes + RUNS * strips * sizeof(Block); }

    __forceinline__ void for_each_block(int step, auto visit) const {
#pragma unroll
      for (int i = 0; i < RUNS * STRIPS; ++i)
        if (i % STRIPS < strips)
          visit(i, first + ((i / STRIPS * up_strip + i % STRIPS) * steps + step));
    }

    __forceinline__ void prefetch_maps() const {
      if (a.runs) ptx::prefetch_tensormap(*a.map);
    }
    __forceinline__ void prefetch_a(int step) const {
      a.prefetch(step * BLOCK_K);
      a.prefetch(step * BLOCK_K + 64);
    }
    __forceinline__ void prefetch_b(int step) const {
      for_each_block(step,
                     [](int, const Block* block) { ptx::bulk_prefetch(block, sizeof(Block)); });
    }
  };

  struct SlotView {
    ptx::OperandDescriptor a;
    const Block* blocks;
    int row;  // this lane's first, among the tile's outputs

    __forceinline__ SlotView advanced(int bytes) const {
      return {a.advanced(bytes), (const Block*)((const char*)blocks + bytes), row};
    }

    // Among the slot's rows: this lane's upper or lower one, in wgmma `i`.
    __forceinline__ unsigned stored_row(int i, int lower) const {
      const int own = row + 8 * lower;
      return Tile::INTERLEAVED ? 2 * own + i : own + i * (RUNS > 1 ? STRIPS : 1) * PACKED_ROWS;
    }
  };

  struct Slot {
    TileA a[2];
    Block b[RUNS * STRIPS];

    __forceinline__ void load(const Sources& sources, int k, ptx::Mbarrier& landed) {
      // Ordinary loads have read the codes that TMA now refills. Here it delays no consumer.
      ptx::fence_proxy_async();
      sources.for_each_block(unsigned(k) / BLOCK_K, [&](int i, const Block* block) {
        ptx::bulk_load(&b[i], block, sizeof(Block), landed);
      });
      a[0].load(sources.a, k, landed);
      a[1].load(sources.a, k + 64, landed);
    }

    __forceinline__ SlotView view(int row) const {
      const int own = threadIdx.x / 32 % 4 * 16 + ptx::lane() / 4;
      return {a[0].descriptor(), b, row / Tile::WEIGHTS + own};
    }
  };

  struct Copier : TileA::Copier {
    __forceinline__ Copier(const Params& params, Coord corner, int m, int, const auto& product,
                           int thread)
        : TileA::Copier(params.arrays.a, corner.row, m, product, thread) {}

    __forceinline__ void copy(Slot& slot, int k) {
      TileA::Copier::copy(slot.a[0], k);
      TileA::Copier::copy(slot.a[1], k + 64);
    }
  };

  __forceinline__ static void step(Accumulators& accumulators, const SlotView& slot, bool first,
                                   auto& ring) {
#pragma unroll
    for (int i = 0; i < Tile::WGMMAS; ++i) {
      const Row upper(slot, i, 0), lower(slot, i, 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t weights[4][4];
        upper.decode(weights, half, 0);
        lower.decode(weights, half, 1);
        ptx::pin(weights);  // the fence must follow the writes of these registers too
        ptx::wgmma_fence(accumulators[i]);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          ptx::wgmma<Element>(accumulators[i], weights[j],
                              slot.a.advanced(half * sizeof(TileA) + 32 * j), !first || half || j);
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>(accumulators[i]);
        if (i == 0 && half == 0 && !first) release_previous(ring);
      }
    }
  }

  __forceinline__ static void finish(Accumulators& accumulators, auto& ring) {
    ptx::wgmma_wait<0>(accumulators);
    release_previous(ring);
  }

 private:
  // This lane's part of one row of a step.
  struct Row {
    uint4 codes;
    typename Codes::Group groups[Block::GROUPS];

    __forceinline__ Row(const SlotView& slot, int i, int lower) {
      const unsigned row = slot.stored_row(i, lower);
      const Block& block = slot.blocks[row / PACKED_ROWS];
      codes = block.codes[row % PACKED_ROWS][ptx::lane() % 4];
#pragma unroll
      for (int group = 0; group < Block::GROUPS; ++group)
        groups[group] = {block, int(row % PACKED_ROWS), group};
    }

    // Registers 0 and 2 of a wgmma's operand hold the lane's upper row, and 1 and 3 the lower.
    __forceinline__ void decode(uint32_t (&weights)[4][4], int half, int lower) const {
      const uint32_t words[4] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
      for (int pair = 0; pair < 8; ++pair) {
        const int word = 2 * half + pair / 4;
        weights[pair / 2][pair % 2 * 2 + lower] =
            groups[32 * word / Codes::GROUP].decode(words[word], pair % 4);
      }
    }
  };

  __forceinline__ static void release_previous(auto& ring) {
    __syncwarp();  // every lane has read its codes
    ring.release_previous();
  }
};

template <class Codes, int RANK>
struct PackedWeights {
  template <class Tile, class A, class>
  using Mainloop = Dequantising<Tile, A, Codes, RANK>;
};

}  // namespace gemm
