// How a launch overlaps the one before it.
//
// Between the last load of one launch and the first of the next, DRAM would idle. So a launch lets
// the next one start a little before it ends, and while that one waits, it fetches its first steps
// into L2. This is safe even if they are still being written, because L2 is where writes go.
#pragma once
#include "kernels/gemm/coord.cuh"
#include "parameters.cuh"
#include "ptx/mbarrier.cuh"

namespace gemm {

// dependent_launch.py chooses these.
struct DependentLaunch {
  int lead_steps;  // that are left when the next launch is let in
  int prefetch_steps;
  int cycles_per_step;  // DRAM's own pace: a burst would hold up the launch before
  NAMED_MEMBERS(DependentLaunch, lead_steps, prefetch_steps, cycles_per_step)

  // By one thread, until the real loads have `started`: beside them, a prefetch only competes.
  // Tiles in one row need the same A, so they take turns to fetch it; likewise a column and B.
  template <class Sources>
  __forceinline__ void prefetch(const Sources& sources, int first_step, int end_step, Coord place,
                                Coord tiles, ptx::Mbarrier& started) const {
    int next_a = first_step + place.col, next_b = first_step + place.row;
    end_step = smaller(end_step, first_step + prefetch_steps);
    unsigned due = clock();
#pragma unroll 1
    for (int step = first_step; step < end_step; ++step, due += cycles_per_step) {
      while (int(clock() - due) < 0) {
      }
      if (started.test_wait(0)) return;
      if (step == next_b) {
        sources.prefetch_b(step);
        next_b += tiles.row;
      }
      if (step == next_a) {
        sources.prefetch_a(step);
        next_a += tiles.col;
      }
    }
  }
};

}  // namespace gemm
