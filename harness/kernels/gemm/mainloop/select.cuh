// The mainloop for operands with no scales along K. A quantised format has a `Mainloop` of its own.
#pragma once
#include "kernels/gemm/mainloop/block_scaled.cuh"
#include "kernels/gemm/mainloop/dequantising.cuh"
#include "kernels/gemm/mainloop/plain.cuh"
#include "kernels/gemm/mainloop/promoting.cuh"
#include "kernels/gemm/packed/int4.cuh"
#include "kernels/gemm/packed/mxfp4.cuh"

namespace gemm {

template <bool FAST_ACCUMULATION>
struct Unquantised {
  template <class Tile, class A, class B>
  using Mainloop =
      Either<A::NEEDS_PROMOTION && !FAST_ACCUMULATION, Promoting<Tile, A, B>, Plain<Tile, A, B>>;
};

}  // namespace gemm
