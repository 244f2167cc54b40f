"""Is a kernel right? Inputs are made, and results compared, on the GPU."""
