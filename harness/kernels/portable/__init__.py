"""The slow GEMM that takes whatever no other can."""
