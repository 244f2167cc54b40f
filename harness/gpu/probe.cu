// The occupancy API needs a kernel to ask about.
extern "C" __global__ void probe() {}
