"""The GEMM for a batch, and for groups along M or K."""
