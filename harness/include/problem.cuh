// What a kernel knows of its problem at compile time. The macros come from `Problem.defines`.
#pragma once
#include "activation.cuh"
#include "ptx/convert.cuh"

using Element = A_TYPE;
using Output = D_TYPE;
using Bias = BIAS_TYPE;
constexpr bool HAS_BIAS = WITH_BIAS;
constexpr Activation ACTIVATION = Activation::ACTIVATION_NAME;
