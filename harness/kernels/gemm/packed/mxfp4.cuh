// MXFP4: a code is a float with a sign, two bits of exponent and one of mantissa. Each 32 share a
// byte s, which stands for 2^(s - 127) and is rounded to the activations' type.
#pragma once
#include "kernels/gemm/packed/block.cuh"
#include "ptx/pairs.cuh"

namespace gemm {

template <class Element>
struct Mxfp4 {
  static constexpr int GROUP = 32;
  using Block = PackedBlock<uint8_t, GROUP>;

  __forceinline__ static float scale_of(const Block& block, int row, int group) {
    return __uint_as_float(block.scales[row][group] << 23);
  }

  class Group {
    uint32_t scales;

   public:
    Group() = default;
    __forceinline__ Group(const Block& block, int row, int group) {
      const float scale = scale_of(block, row, group);
      scales = same_type<Element, bf16> ? block.scales[row][group] * 0x800080u
                                        : ptx::pack<Element>(scale, scale);
    }

    // Nibbles `pair` and `pair + 4`. With its sign on top, and its other three bits at the foot of
    // the exponent, a code is its value over a power of two. Even 0.5 is, as a subnormal.
    __forceinline__ uint32_t decode(uint32_t word, int pair) const {
      uint32_t tiny, undo;
      if constexpr (same_type<Element, bf16>) {
        // One multiply makes both shifted copies, and leaves the busier logic unit the masks.
        const int odd = 4 * (pair % 2);
        const uint32_t codes = word >> 8 * (pair / 2) & 0x000F000F << odd;
        tiny = codes * (0x1040 >> odd) & 0x81C081C0, undo = 0x7E807E80;  // 2^126
      } else {
        const uint32_t on_top = word << (12 - 4 * pair);
        tiny = ptx::and_or(on_top >> 3, 0x0E000E00, on_top & 0x80008000),
        undo = 0x74007400;  // 2^14
      }
      return ptx::multiply_pairs<Element>(ptx::multiply_pairs<Element>(tiny, undo), scales);
    }
  };

  __forceinline__ static Element value(const Block& block, int row, int k) {
    const int code = block.code(row, k), halves = 0xC8643210 >> code % 8 * 4 & 15;
    const Element scale = ptx::from_float<Element>(scale_of(block, row, k / GROUP));
    return ptx::from_float<Element>((code & 8 ? -0.5f : 0.5f) * halves * ptx::to_float(scale));
  }
};

}  // namespace gemm
