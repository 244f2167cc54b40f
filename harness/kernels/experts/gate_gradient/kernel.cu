// The backward pass through the gate and the router's weight. One warp takes one slot.
//
// `hidden` comes in as the output's gradient times the down projection, not yet weighted. Its dot
// product with the gated activation is the weight's gradient, so the experts' outputs need not be
// kept. It goes out as the weighted activation, from which the down projection's gradient is made.
#include "kernels/experts/slots.cuh"
#include "kernels/gemm/epilogue/operations/clamped_swish.cuh"
#include "kernels/gemm/epilogue/slopes.cuh"
#include "memory/vector.cuh"
#include "problem.cuh"
#include "ptx/griddepcontrol.cuh"
#include "ptx/warp.cuh"

KNOB(THREADS, 256)
constexpr int COUNT = WITH_VECTORS ? 16 / sizeof(Output) : 1;
using Values = Vector<Output, COUNT>;
using Weight = WEIGHT_TYPE;
using DownBiasElement = DOWN_BIAS_TYPE;

// The gated activation is the product of the two values.
struct Factor {
  float value, slope;
};

__forceinline__ Factor of_gate(float x, float limit) {
  if (!WITH_LIMIT) return {activate<ACTIVATION>(x), gemm::slope_of<ACTIVATION>(x)};
  constexpr float SLOPE = gemm::operations::ClampedSwish::SLOPE;
  const float g = x > limit ? limit : x;
  return {times_sigmoid<false>(g, SLOPE / 2 * g),
          x > limit ? 0 : gemm::times_sigmoid_slope(g, SLOPE * g, SLOPE)};
}

__forceinline__ Factor of_up(float x, float limit) {
  if (!WITH_LIMIT) return {x, 1};
  return {gemm::operations::ClampedSwish{limit}.apply_to_up(x, 0), float(fabsf(x) <= limit)};
}

struct Rows {
  const Output* preactivation;
  Output *hidden, *grad;
  int64_t hidden_pitch, grad_pitch;
  int n;
  float limit;
  NAMED_MEMBERS(Rows, preactivation, hidden, grad, hidden_pitch, grad_pitch, n, limit)

  // Returns this lane's part of the weight's gradient.
  __forceinline__ float differentiate(int64_t row, float weight) const {
    float dot = 0;
    for (int col = ptx::lane() * COUNT; col < n; col += 32 * COUNT) {
      const Output* sums = preactivation + row * 2 * n + col;
      const Values gates = Values::load(sums), ups = Values::load(sums + n);
      Values own = Values::load(hidden + row * hidden_pitch + col), grads[2];
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const Factor gate = of_gate(ptx::to_float(gates.at[i]), limit);
        const Factor up = of_up(ptx::to_float(ups.at[i]), limit);
        const float incoming = ptx::to_float(own.at[i]);
        dot += incoming * gate.value * up.value;
        own.at[i] = ptx::from_float<Output>(weight * gate.value * up.value);
        const float of_each[2] = {gate.slope * up.value, gate.value * up.slope};
#pragma unroll
        for (int w = 0; w < 2; ++w) {
          const int at = WITH_INTERLEAVED ? 2 * i + w : w * COUNT + i;
          grads[at / COUNT].at[at % COUNT] =
              ptx::from_float<Output>(weight * incoming * of_each[w]);
        }
      }
      own.store(hidden + row * hidden_pitch + col);
      Output* first = grad + row * grad_pitch + (WITH_INTERLEAVED ? 2 * col : col);
      grads[0].store(first);
      grads[1].store(first + (WITH_INTERLEAVED ? COUNT : n));
    }
    return dot;
  }
};

// The down projection's bias is weighted too, so it has a part in the weight's gradient.
struct DownBias {
  const DownBiasElement* data;  // or null
  const Output* grad_out;
  int64_t expert_stride, stride, token_stride, grad_stride;
  const int* offsets;
  int experts, length;
  NAMED_MEMBERS(DownBias, data, grad_out, expert_stride, stride, token_stride, grad_stride, offsets,
                experts, length)

  __forceinline__ float dot(int token, int row) const {
    int groups_before = 0;
    for (int expert = ptx::lane(); expert < experts; expert += 32)
      groups_before += offsets[expert] <= row;
    groups_before = ptx::scan(groups_before, [](int x, int y) { return x + y; });
    const auto* own = data + __shfl_sync(~0u, groups_before, 31) * expert_stride;
    float sum = 0;
#pragma unroll 8
    for (int col = ptx::lane(); col < length; col += 32)
      sum += ptx::to_float(own[col * stride]) *
             ptx::to_float(grad_out[token * token_stride + col * grad_stride]);
    return sum;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    NAMED(gate_gradient, Rows rows, DownBias bias, const int* positions, int slots, int top_k,
          PerSlot<const Weight> weights, PerSlot<Weight> grad_weights, Output* factors,
          int64_t factors_pitch) {
  const int slot = blockIdx.x * (THREADS / 32) + ptx::warp();
  ptx::griddepcontrol_wait();
  if (slot >= slots) return;
  const int token = slot / top_k, row = positions[slot];
  float dot = 0;
  if (row != SKIPPED) {
    const float weight = ptx::to_float(weights.at(token, slot % top_k));
    dot = rows.differentiate(row, weight);
    if (bias.data && grad_weights.data) dot += bias.dot(token, row);
    if (factors && ptx::lane() < 2)
      factors[row * factors_pitch + ptx::lane() * 16 / sizeof(Output)] =
          ptx::from_float<Output>(ptx::lane() ? weight : 1);
  }
  for (int distance = 16; distance; distance /= 2) dot += __shfl_xor_sync(~0u, dot, distance);
  if (grad_weights.data && ptx::lane() == 0)
    grad_weights.at(token, slot % top_k) = ptx::from_float<Weight>(dot);
}
