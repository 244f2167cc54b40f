// All three schedules are one rule. Lay the tiles end to end on a line, `span` places each, of which
// the first `steps` are steps of K. Block i takes the places from i * share to (i + 1) * share.
//
//   data-parallel   share = span = steps      a block takes one tile
//   split-K         share divides span        a block takes one part of one tile
//   stream-K        share = line / SMs        a block takes its share, across the ends of tiles
#pragma once
#include "base.cuh"

// The steps of one tile that one block takes.
struct Stretch {
  int tile, k_begin, k_end;

  __forceinline__ bool exists() const { return k_begin < k_end; }
};

struct Division {
  alignas(8) int tiles;
  alignas(8) int steps;
  alignas(8) int span;
  alignas(8) int share;

  __forceinline__ Stretch first(int block) const { return within(block * share / span, block); }
  __forceinline__ Stretch after(Stretch last, int block) const {
    return within(last.tile + 1, block);
  }

  __forceinline__ int block_of(int tile, int step) const { return (tile * span + step) / share; }

  // Only a block's first and last stretches can be less than a tile, so it has two parts at most.
  __forceinline__ int part(int block, int tile) const {
    return 2 * block + (tile * span > block * share);
  }

 private:
  __forceinline__ Stretch within(int tile, int block) const {
    const int begin = block * share - tile * span;
    return {tile, larger(begin, 0), tile < tiles ? smaller(begin + share, steps) : 0};
  }
};
