// A place in the ring of slots, as stage 04 introduces it.
#pragma once
#include "base.cuh"

template <int SLOTS>
struct RingPosition {
  int slot = 0;
  int parity = 0;  // of the lap: it tells this use of a slot's barrier from the one before

  __forceinline__ void advance() {
    if (++slot == SLOTS) slot = 0, parity ^= 1;
  }
};
