// Sorts the tokens' slots by expert: a counting sort. It is stable and uses no atomics, so a weight's
// gradient is summed in the same order every time.
//
// Each warp takes a run of the slots. A few thousand need only `route`, in one block. With more,
// `count` first tells every block how many of each expert the others have.
#include "kernels/experts/slots.cuh"
#include "ptx/griddepcontrol.cuh"
#include "ptx/shared.cuh"
#include "ptx/warp.cuh"

using Id = ID_TYPE;
EXPORT(LOADS, 4)  // that a lane has in flight

struct Choices {
  PerSlot<const Id> ids;
  int slots, top_k, experts;
  int slots_a_warp;
  NAMED_MEMBERS(Choices, ids, slots, top_k, experts, slots_a_warp)

  // Calls visit(slot, expert, peers) in the order of the warp's slots, 32 at a time. The peers are
  // the lanes with the same expert.
  __forceinline__ void for_each(auto visit) const {
    const int64_t begin = int64_t(blockIdx.x * blockDim.x / 32 + ptx::warp()) * slots_a_warp;
    const int end = smaller<int64_t>(begin + slots_a_warp, slots);
    for (int first = smaller<int64_t>(begin, end); first < end; first += 32 * LOADS) {
      Id chosen[LOADS];
#pragma unroll
      for (int i = 0; i < LOADS; ++i) {
        const int slot = first + 32 * i + ptx::lane();
        chosen[i] = slot < end ? ids.at(slot / top_k, slot % top_k) : SKIPPED;
      }
#pragma unroll
      for (int i = 0; i < LOADS; ++i) {
        if (first + 32 * i >= end) break;
        const int slot = first + 32 * i + ptx::lane();
        const int expert = 0 <= chosen[i] && chosen[i] < experts ? chosen[i] : SKIPPED;
        visit(slot < end ? slot : SKIPPED, expert, __match_any_sync(~0u, expert));
        __syncwarp();
      }
    }
  }
};

// A row of counts for each warp, and one more.
__forceinline__ int* row_of_counts(int row, int experts) {
  return &ptx::dynamic_shared<int>() + row * experts;
}

__forceinline__ int lanes_before(unsigned peers) {
  return __popc(peers & ((1u << ptx::lane()) - 1));
}

__forceinline__ void count_in_each_warp(const Choices& choices) {
  int* own = row_of_counts(ptx::warp(), choices.experts);
  for (int expert = ptx::lane(); expert < choices.experts; expert += 32) own[expert] = 0;
  __syncwarp();
  ptx::griddepcontrol_wait();
  ptx::griddepcontrol_launch_dependents();
  choices.for_each([&](int, int expert, unsigned peers) {
    if (expert != SKIPPED && lanes_before(peers) == 0) own[expert] += __popc(peers);
  });
  __syncthreads();
}

// Turns each warp's count into that of all before it, starting from `before`. Returns the last sum.
__forceinline__ int accumulate_over_warps(int expert, int experts, int before) {
  for (int warp = 0; warp < blockDim.x / 32; ++warp) {
    int& cell = row_of_counts(warp, experts)[expert];
    const int own = cell;
    cell = before, before += own;
  }
  return before;
}

extern "C" __global__ void __launch_bounds__(1024) NAMED(count, Choices choices, int* of_blocks) {
  count_in_each_warp(choices);
  for (int expert = threadIdx.x; expert < choices.experts; expert += blockDim.x)
    of_blocks[blockIdx.x * choices.experts + expert] =
        accumulate_over_warps(expert, choices.experts, 0);
}

// By one warp: turns each expert's total into its first row.
__forceinline__ void lay_out_groups(int* totals, int experts, int* offsets) {
  for (int first = 0, done = 0; first < experts; first += 32) {
    const int expert = first + ptx::lane(), own = expert < experts ? totals[expert] : 0;
    const int end = done + ptx::scan(own, [](int x, int y) { return x + y; });
    if (expert < experts) totals[expert] = end - own;
    if (expert < experts && blockIdx.x == 0) offsets[expert] = end;
    done = __shfl_sync(~0u, end, 31);
  }
}

extern "C" __global__ void __launch_bounds__(1024)
    NAMED(route, Choices choices, const int* of_blocks, int* offsets, int* tokens, int* positions) {
  const int experts = choices.experts;
  int *own = row_of_counts(ptx::warp(), experts), *starts = row_of_counts(blockDim.x / 32, experts);
  count_in_each_warp(choices);
  for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
    int before = 0, after = 0;
#pragma unroll 16
    for (int block = 0; block < gridDim.x; ++block) {
      const int theirs = block == blockIdx.x ? 0 : of_blocks[block * experts + expert];
      before += block < blockIdx.x ? theirs : 0, after += block < blockIdx.x ? 0 : theirs;
    }
    starts[expert] = accumulate_over_warps(expert, experts, before) + after;
  }
  __syncthreads();
  if (ptx::warp() == 0) lay_out_groups(starts, experts, offsets);
  __syncthreads();
  choices.for_each([&](int slot, int expert, unsigned peers) {
    const int row =
        expert == SKIPPED ? SKIPPED : starts[expert] + own[expert] + lanes_before(peers);
    __syncwarp();
    if (slot != SKIPPED) positions[slot] = row;
    if (row == SKIPPED) return;
    tokens[row] = slot / choices.top_k;
    if (lanes_before(peers) == 0) own[expert] += __popc(peers);
  });
}
