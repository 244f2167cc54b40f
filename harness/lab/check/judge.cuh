// Whether one output element is right. Plain C++, so that the tests can run it with no GPU.
#pragma once
#include "activation.cuh"

// Mirrors `Bound` in bound.py, which derives it.
struct Bound {
  double alpha, beta;
  double sum_absolute, sum_relative;  // how far the accumulator may stray from the reference
  double epilogue_relative;           // how far the epilogue's own arithmetic may
  double smallest;                    // the output type's spacing near zero
  int mantissa_bits;
  Activation activation;
};

struct Judgement {
  double want, allowed;
  double share;  // the error beyond the output's rounding, over what is allowed beyond it
  bool bad;
};

__forceinline__ double activated(double x, Activation activation) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::silu) return x / (1 + exp(-x));
  if (activation == Activation::gelu)
    return 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
  return x;
}

// The distance between neighbouring values of the output type, at `value`.
__forceinline__ double spacing(double value, const Bound& bound) {
  return value == 0 ? bound.smallest
                    : larger(bound.smallest, ldexp(1.0, ilogb(value) - bound.mantissa_bits));
}

__forceinline__ Judgement judge(double got, double sum, double c, double bias, const Bound& bound) {
  const double want = activated(bound.alpha * sum + bound.beta * c + bias, bound.activation);
  const double steepest = bound.activation > Activation::relu ? 1.13 : 1;
  const double terms = fabs(bound.alpha * sum) + fabs(bound.beta * c) + fabs(bias);
  const double slack =
      steepest * fabs(bound.alpha) * (bound.sum_absolute + bound.sum_relative * fabs(sum)) +
      bound.epilogue_relative * terms;
  if (slack == 0) {  // one right answer: the fp32 result, rounded to nearest even
    const double step = spacing(float(want), bound), exact = rint(float(want) / step) * step;
    return {exact, 0, 0, !(got == exact)};
  }
  const double rounding = spacing(fabs(want) + slack, bound) / 2, error = fabs(got - want);
  // This way round, NaN is bad.
  return {want, rounding + slack, larger(0.0, error - rounding) / slack,
          !(error <= rounding + slack)};
}
