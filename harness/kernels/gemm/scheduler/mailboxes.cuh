// A stream of messages, from one thread of a cluster to every warp of it.
//
// Nobody says that a mailbox has been read. The sender is a producer, with one message for each
// item of work, and the ring stops it from getting more than SLOTS items ahead of any consumer.
// One lane releases a slot for its whole warp, so a consumer's lanes must meet between two messages.
#pragma once
#include "ptx/st_async.cuh"

namespace gemm {

template <int BLOCKS, class Message = int>
class Mailboxes {
 public:
  static constexpr int COUNT = 16;

  // By one thread. A sync of the whole cluster must follow.
  __forceinline__ void init() {
#pragma unroll
    for (ptx::Mbarrier& barrier : posted) barrier.init(1);
    ptx::fence_mbarrier_init();
  }

  __forceinline__ void send(unsigned message, const Message& value) {
    const unsigned box = message % COUNT;
    if constexpr (BLOCKS == 1) {
      values[box] = value;
      posted[box].arrive();
    } else {
#pragma unroll 1
      for (int rank = 0; rank < BLOCKS; ++rank) {
        posted[box].arrive_expect_tx_in_block(sizeof(Message), rank);
        ptx::store_in_block(&values[box], value, posted[box], rank);
      }
    }
  }

  __forceinline__ const Message& receive(unsigned message) {
    posted[message % COUNT].wait(message / COUNT % 2);
    if constexpr (BLOCKS > 1) ptx::fence_acquire_shared();
    return values[message % COUNT];
  }

 private:
  ptx::Mbarrier posted[COUNT];
  Message values[COUNT];
};

}  // namespace gemm
