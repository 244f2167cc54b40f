// int4: a weight is (code - zero) * scale. The scale is rounded to the activations' type, and so is
// that product.
#pragma once
#include "kernels/gemm/packed/block.cuh"
#include "ptx/pairs.cuh"

namespace gemm {

template <class Scale, int GROUP>
struct BlockWithZeros : PackedBlock<Scale, GROUP> {
  uint8_t zeros[PACKED_ROWS][PACKED_DEPTH / GROUP];
};

template <class Element, class Scale, int GROUP_, bool HAS_ZEROS>
struct Int4 {
  static constexpr int GROUP = GROUP_;
  using Block = Either<HAS_ZEROS, BlockWithZeros<Scale, GROUP>, PackedBlock<Scale, GROUP>>;

  __forceinline__ static int zero_of(const Block& block, int row, int group) {
    if constexpr (HAS_ZEROS) return block.zeros[row][group];
    return 8;
  }

  class Group {
    // 1024 in fp16, or 128 in bf16. At that size the mantissa's lowest bit is worth exactly 1.
    static constexpr uint32_t BASE = same_type<Element, fp16> ? 0x64006400 : 0x43004300;
    uint32_t scales, zeros;

   public:
    Group() = default;
    __forceinline__ Group(const Block& block, int row, int group) {
      const Scale scale = block.scales[row][group];
      if constexpr (same_type<Scale, Element>)
        scales = scale.bits * 0x10001u;
      else
        scales = ptx::pack<Element>(ptx::to_float(scale), ptx::to_float(scale));
      zeros = BASE + zero_of(block, row, group) * 0x10001u;
    }

    // Nibbles `pair` and `pair + 4`.
    __forceinline__ uint32_t decode(uint32_t word, int pair) const {
      const uint32_t codes = ptx::and_or(word >> 4 * pair, 0x000F000F, BASE);
      return ptx::multiply_pairs<Element>(ptx::subtract_pairs<Element>(codes, zeros), scales);
    }
  };

  __forceinline__ static Element value(const Block& block, int row, int k) {
    const Element scale = ptx::from_float<Element>(ptx::to_float(block.scales[row][k / GROUP]));
    const int steps = block.code(row, k) - zero_of(block, row, k / GROUP);
    return ptx::from_float<Element>(steps * ptx::to_float(scale));
  }
};

}  // namespace gemm
