// The first consumer takes a tile's last few steps before the others do, so that each stores while
// the other multiplies.
#pragma once
#include "kernels/gemm/mainloop/pipeline.cuh"

namespace gemm {

template <class Mainloop, int SLOTS>
struct Turns {
  using Tile = typename Mainloop::Tile;
  static constexpr int NONE = -1, THREADS = 32 * Tile::CONSUMER_WARPS;
  int steps, warp;
  int turn;  // the step at which the others wait for the first, or NONE

  // A tile that is not `shared`, because some consumer has no rows in it, has no turns.
  __forceinline__ Turns(int steps, int warp, bool is_last_tile, bool shared = true)
      : steps(steps), warp(warp) {
    constexpr int MOST = smaller(SLOTS - 1, 4);  // a ring's worth would deadlock
    constexpr bool POSSIBLE = Tile::CONSUMERS > 1 && !Mainloop::WAITS_IN_EACH_STEP && SLOTS > 2;
    const int head_start = is_last_tile ? MOST : smaller(SLOTS - 2, 2);
    // With fewer steps than slots, it could reach the barrier twice before they had reached it
    // once.
    turn = POSSIBLE && shared && steps >= SLOTS ? steps - head_start : NONE;
  }

  // Any step but the first.
  __forceinline__ void take(int step, Consumer<Mainloop, SLOTS>& consumer,
                            typename Tile::Accumulators& accumulators) const {
    if (step == turn && warp >= 4) ptx::bar_sync<1, THREADS>();
    consumer.step(accumulators, false);
    if (step == steps - 1 && turn > 0 && warp < 4) ptx::bar_arrive<1, THREADS>();
  }
};

}  // namespace gemm
