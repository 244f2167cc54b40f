"""How a GEMM gets run: our configurations, their cost, cuBLASLt, and the choice between them."""
