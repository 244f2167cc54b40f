// mbarrier: a barrier in shared memory that counts both arrivals and bytes.
//
// A phase ends when every expected arrival has come and every expected byte has landed. The
// barrier then flips its parity and starts again.
#pragma once
#include "instrument/trace.cuh"
#include "instrument/watchdog.cuh"
#include "ptx/cluster.cuh"

namespace ptx {

class Mbarrier {
 public:
  __forceinline__ void init(int arrivals, watchdog::Site site = watchdog::here()) {
    watchdog::note_init(address(), arrivals, site);
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // Arrives later, when all of this thread's cp.async so far have landed.
  __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  // Arrives at this barrier's twin in block `rank` of the cluster.
  __forceinline__ void arrive_in_block(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(mapa(this, rank)) : "memory");
  }

  __forceinline__ void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  __forceinline__ void arrive_expect_tx_in_block(int bytes, int rank) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;" ::"r"(mapa(this, rank)),
        "r"(bytes)
        : "memory");
  }

  // Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
  __forceinline__ void wait(int parity, watchdog::Site site = watchdog::here()) {
    if (watchdog::ON) return watchdog::wait(*this, parity, site);
    if (trace::ON && test_wait(parity)) return;  // marks that are not needed would distort a trace
    trace::mark(trace::WAITING);
    while (!try_wait(parity)) {
    }
    trace::mark(trace::WORKING);
  }

  // Whether `wait` would pass at once.
  __forceinline__ bool test_wait(int parity) {
    uint32_t done;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(address()), "r"(parity)
        : "memory");
    return done;
  }

  __forceinline__ uint32_t address() const { return shared_address(this); }

 private:
  __forceinline__ bool try_wait(int parity) {
    uint32_t done;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(address()), "r"(parity)
        : "memory");
    return done;
  }

  uint64_t state;
};

// Makes initialised barriers visible to TMA and to the cluster. A sync must follow it.
__forceinline__ void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

}  // namespace ptx
