// Lets its dependents in, and writes their input only a millisecond later.
#include "ptx/griddepcontrol.cuh"

struct Copy {
  int* target;
  const int* source;
  int words;
};

extern "C" __global__ void late_copy(Copy copy) {
  constexpr long long CYCLES = 2'000'000;
  ptx::griddepcontrol_launch_dependents();
  for (const long long start = clock64(); clock64() - start < CYCLES;) __nanosleep(1000);
  for (int i = threadIdx.x; i < copy.words; i += blockDim.x) copy.target[i] = copy.source[i];
}
