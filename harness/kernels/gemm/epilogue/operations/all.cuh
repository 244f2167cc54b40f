// Every operation that `epilogue_defines`, in ../arguments.py, can name.
#pragma once
#include "kernels/gemm/epilogue/operations/activate.cuh"
#include "kernels/gemm/epilogue/operations/activation_gradient.cuh"
#include "kernels/gemm/epilogue/operations/add_bias.cuh"
#include "kernels/gemm/epilogue/operations/add_residual.cuh"
#include "kernels/gemm/epilogue/operations/add_up_bias.cuh"
#include "kernels/gemm/epilogue/operations/clamped_swish.cuh"
#include "kernels/gemm/epilogue/operations/gate.cuh"
#include "kernels/gemm/epilogue/operations/multiply_by_up.cuh"
#include "kernels/gemm/epilogue/operations/quantise_output.cuh"
#include "kernels/gemm/epilogue/operations/save_preactivation.cuh"
#include "kernels/gemm/epilogue/operations/scale.cuh"
#include "kernels/gemm/epilogue/operations/scale_output.cuh"
