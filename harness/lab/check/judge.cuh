// Whether one output element is right. Plain C++, so that the tests can run it with no GPU.
#pragma once
#include "activation.cuh"

// Mirrors `Bound` in bound.py. spec/bound.py derives it.
struct Bound {
  double alpha, beta;
  double sum_absolute, sum_relative;  // how far the accumulator may stray from the reference
  double epilogue_relative;           // how far the epilogue's own arithmetic may
  double smallest;                    // the output type's spacing near zero
  double largest;                     // and its largest finite value
  int mantissa_bits;
  Activation activation;
  int gated;
  int saturates;  // at `largest`, where other types overflow to infinity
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
  if (activation == Activation::gelu_erf) return 0.5 * x * erfc(x * -0.7071067811865476);
  return x;
}

// The distance between neighbouring values of the output type, at `value`.
__forceinline__ double spacing(double value, const Bound& bound) {
  return value == 0 ? bound.smallest
                    : larger(bound.smallest, ldexp(1.0, ilogb(value) - bound.mantissa_bits));
}

// How far the kernel's accumulator may be from the reference's `sum`.
__forceinline__ double stray(double sum, const Bound& bound) {
  return bound.sum_absolute + bound.sum_relative * fabs(sum);
}

// What goes into one output.
struct Terms {
  double sum, c = 0, bias = 0, scale = 1;
  double up = 1;  // a gated product's second sum, times the output's scale
};

__forceinline__ Judgement judge(double got, const Terms& terms, const Bound& bound) {
  const double factor = bound.alpha * terms.scale, residual = bound.beta * terms.c;
  const double gate = activated(factor * terms.sum + residual + terms.bias, bound.activation);
  const double steepest = bound.activation > Activation::relu ? 1.13 : 1;
  const double gate_slack =
      steepest * fabs(factor) * stray(terms.sum, bound) +
      bound.epilogue_relative * (fabs(factor * terms.sum) + fabs(residual) + fabs(terms.bias));
  const double up_slack = bound.gated ? stray(terms.up, bound) : 0, whole = gate * terms.up;
  const bool clips = bound.saturates && fabs(whole) > bound.largest;
  const double want = clips ? copysign(bound.largest, whole) : whole;
  const double slack = gate_slack * (fabs(terms.up) + up_slack) + fabs(gate) * up_slack;
  if (!bound.saturates && fabs(want) + slack > bound.largest && isinf(got) && got * want > 0)
    return {want, 0, 0, false};
  if (slack == 0) {  // one right answer: the fp32 result, rounded to nearest even
    const double step = spacing(float(want), bound), exact = rint(float(want) / step) * step;
    return {exact, 0, 0, !(got == exact)};
  }
  const double rounding = spacing(fabs(want) + slack, bound) / 2, error = fabs(got - want);
  // This way round, NaN is bad.
  return {want, rounding + slack, larger(0.0, error - rounding) / slack,
          !(error <= rounding + slack)};
}
