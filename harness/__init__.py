"""Raw CUDA GEMM kernels for Hopper, and the harness that checks and times them."""
