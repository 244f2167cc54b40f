// A counter in the workspace, from which workers draw the numbers 0 to `count` - 1.
//
// The workspace is dirty, and clearing it would take a launch of its own. So block 0 sets the
// counter as it starts, which is most of a tile before anyone draws. If someone is earlier all the
// same, it draws from what was there: a counter that an earlier launch ran past END, or other data.
// Either reads as "none left", and block 0 then does more of the work. Data would have to match the
// top 40 or so bits of END, which are NaNs in every format of 16 or 32 bits.
#pragma once
#include "parameters.cuh"
#include "ptx/atom.cuh"

namespace gemm {

struct Tickets {
  uint64_t* counter;
  int count;
  NAMED_MEMBERS(Tickets, counter, count)

  static constexpr uint64_t END = 0x7fd3'ffa9'7fb5'0000;

  __forceinline__ void reset() const { ptx::store_relaxed(counter, END - count); }
  __forceinline__ void use_up() const { ptx::store_relaxed(counter, END); }
  __forceinline__ uint64_t take() const { return ptx::fetch_add_relaxed(counter, 1); }

  // `count` if none was left.
  __forceinline__ int number_of(uint64_t ticket) const {
    const uint64_t number = ticket - (END - count);
    return number < uint64_t(count) ? int(number) : count;
  }
};

}  // namespace gemm
