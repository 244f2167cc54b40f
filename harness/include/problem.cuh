// What a kernel knows of its problem at compile time. The macros come from `Problem.defines`.
#pragma once
#include "ptx/convert.cuh"

using Element = A_TYPE;
using Output = D_TYPE;
