// The reference of an expert layer, between and after its two GEMMs. A "place" is one of a token's
// slots, in the order of the experts. docs/measuring.md derives the bound.
#pragma once
#include "judge.cuh"
#include "view.cuh"

// Sums over the gated activations of one place.
struct Squares {
  float values, errors;
};

struct Gating {
  View sums, bias;  // a row for each place, with the gate's columns and the up's
  View gated;
  Bound bound;
  int64_t gate_step, up_start;  // 1 and N, or 2 and 1 where the columns alternate
  double limit;                 // gpt-oss's, or else negative
  double roundoff;              // of a quantisation that follows the rounding to `gated`'s type
  Squares* squares;
};

extern "C" __global__ void gate(Gating job) {
  constexpr int lanes = 32;  // share a place, so that few atomics meet
  const Bound& bound = job.bound;
  for_each(job.gated.rows * lanes, [&](int64_t i) {
    const int64_t place = i / lanes;
    double values = 0, errors = 0;
    for (int64_t col = i % lanes; col < job.gated.cols; col += lanes) {
      double half[2], slack[2];
#pragma unroll
      for (int is_up = 0; is_up < 2; ++is_up) {
        const int64_t at = place * job.sums.cols + col * job.gate_step + is_up * job.up_start;
        const double sum = job.sums.read(at), bias = job.bias.read(at);
        half[is_up] = sum + bias;
        slack[is_up] = stray(sum, bound) + bound.epilogue_relative * (fabs(sum) + fabs(bias));
      }
      double opening = activated(half[0], bound.activation), up = half[1];
      if (job.limit >= 0) {
        const double capped = smaller(half[0], job.limit);
        opening = capped / (1 + exp(-1.702 * capped));
        up = smaller(larger(up, -job.limit), job.limit) + 1;
      }
      const double value = opening * up;
      const double drift = 1.13 * slack[0] * (fabs(up) + slack[1]) + fabs(opening) * slack[1];
      // Two roundings, the kernel's and this one, each spread evenly over one spacing.
      const double error = drift + spacing(fabs(value) + drift, bound) * sqrt(2 / 12.0);
      const double quantising = job.roundoff * value;  // the most; spread evenly either way
      job.gated.write(place * job.gated.cols + col, value);
      values += value * value, errors += error * error + quantising * quantising / 3;
    }
    atomicAdd(&job.squares[place].values, float(values));
    atomicAdd(&job.squares[place].errors, float(errors));
  });
}

struct Combining {
  View sums, bias;  // a row for each place
  View weights, want, slack;
  Bound bound;          // its `sum_absolute` is for gated activations whose squares add up to 1
  double deviation;     // of a weight of the down projection
  const int* place_of;  // each slot of each token, or -1 for one that is skipped
  const Squares* squares;
};

extern "C" __global__ void combine(Combining job) {
  constexpr double tail = 6;  // standard deviations; it fails one element in 500 million
  const int64_t top_k = job.weights.cols;
  for_each(job.want.count(), [&](int64_t i) {
    const int64_t token = i / job.want.cols, col = i % job.want.cols;
    double want = 0, slack = 0, variance = 0;
    for (int64_t slot = token * top_k; slot < (token + 1) * top_k; ++slot) {
      const int64_t place = job.place_of[slot], at = place * job.sums.cols + col;
      if (place < 0) continue;
      const Squares squares = job.squares[place];
      const double sum = job.sums.read(at), bias = job.bias.read(at), output = sum + bias;
      const double weight = job.weights.read(slot);
      const double noise = job.deviation * sqrt(double(squares.errors));
      const double drift =
          job.bound.sum_absolute * sqrt(double(squares.values)) +
          job.bound.sum_relative * fabs(sum) +
          (job.bound.epilogue_relative + top_k * 0x1p-23) * (fabs(sum) + fabs(bias));
      const double rounding = spacing(fabs(output) + drift + tail * noise, job.bound) / 2;
      want += weight * output;
      slack += fabs(weight) * (drift + rounding);
      variance += weight * noise * weight * noise;
    }
    job.want.write(i, want);
    job.slack.write(i, slack + tail * sqrt(variance));
  });
}
