// Which tiles a worker of the grouped kernel takes: its first few in fixed turns, and the rest as it
// comes free.
//
// Tiles differ in height and depth, and SMs in their share of memory's bandwidth. With fixed turns
// alone, the workers drift apart, and those that need the same operands no longer find them in L2.
#pragma once
#include "kernels/gemm/scheduler/mailboxes.cuh"
#include "kernels/gemm/scheduler/tickets.cuh"
#include "ptx/warp.cuh"

namespace gemm {

struct Dealing {
  unsigned fixed_turns;  // enough that the counter is set before anyone draws
  Tickets tickets;       // for as many more tiles as there could be
  NAMED_MEMBERS(Dealing, fixed_turns, tickets)
};

// Each block's producer warp has one. `start`, `ask`, `announce` and `finish` are for one lane.
template <class Cluster>
class TileNumbers {
 public:
  using Shared = Mailboxes<Cluster::BLOCKS>;

  __forceinline__ TileNumbers(const Dealing& dealing, Shared& drawn)
      : dealing(dealing), drawn(drawn) {}

  __forceinline__ static unsigned fixed(unsigned turn) {
    return (blockIdx.x + turn * gridDim.x) / Cluster::BLOCKS;
  }
  __forceinline__ unsigned number(unsigned turn) const {
    return is_drawn(turn) ? drawn.receive(turn - dealing.fixed_turns) : fixed(turn);
  }

  // Once the launch before has ended.
  __forceinline__ void start() const {
    if (blockIdx.x == 0 && dealing.tickets.count > 0) dealing.tickets.reset();
  }

  // Shortly before the last load of the turn before, and then after it.
  __forceinline__ void ask(unsigned turn) {
    if (leads(turn)) ticket = dealing.tickets.take();
  }
  __forceinline__ void announce(unsigned turn) const {
    if (!leads(turn)) return;
    const unsigned first = dealing.fixed_turns * (gridDim.x / Cluster::BLOCKS);
    drawn.send(turn - dealing.fixed_turns, first + dealing.tickets.number_of(ticket));
  }

  // There may be fewer tiles than tickets. A later launch must not find any left over.
  __forceinline__ void finish() const {
    if (blockIdx.x == 0 && dealing.tickets.count > 0) dealing.tickets.use_up();
  }

 private:
  __forceinline__ bool is_drawn(unsigned turn) const {
    return dealing.tickets.count > 0 && turn >= dealing.fixed_turns;
  }
  __forceinline__ bool leads(unsigned turn) const { return is_drawn(turn) && Cluster::rank() == 0; }

  const Dealing& dealing;
  Shared& drawn;
  uint64_t ticket;
};

}  // namespace gemm
