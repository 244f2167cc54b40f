// The lab's own kernels. Each takes one struct, mirrored in kernels.py, and strides over its work.
#include "experts.cuh"
#include "formats.cuh"
#include "judge.cuh"
#include "random.cuh"
#include "view.cuh"

enum class Values : int { normal, integers, factors, powers_of_two, words };

constexpr int tf32_dropped = 0x1fff, tf32_tie = 0x1000;  // among the bits of an fp32

struct Fill {
  View view;
  uint64_t seed;
  float scale;
  Values values;
  Type rounded_to;  // first, so that a wider copy of an fp8 input holds the same numbers
};

// A value depends on the seed and the element's coordinates alone, so views of any layout agree.
extern "C" __global__ void fill(Fill job) {
  for_each(job.view.count(), [&](int64_t i) {
    const uint64_t bits = random_bits(job.seed, i);
    if (job.values == Values::words) {
      static_cast<uint32_t*>(job.view.data)[job.view.place(i)] = bits;
      return;
    }
    const float turn = (bits & 0xffffff) * 0x1p-24f;
    float value = sqrtf(-2 * logf(uniform(bits))) * cospif(2 * turn);
    if (job.values == Values::integers) value = int(uint32_t(bits) % 9) - 4;
    if (job.values >= Values::factors) value = factor(bits, job.values == Values::powers_of_two);
    value *= job.scale;
    // Ways of rounding to the nearest tf32 differ on a tie, so none is drawn.
    if ((__float_as_int(value) & tf32_dropped) == tf32_tie) value *= 1 + 0x1p-22f;
    job.view.write(i, rounded(value, job.rounded_to));
  });
}

// Sets the view's elements to the byte that surrounds them.
extern "C" __global__ void erase(View view) {
  for_each(view.count(), [&](int64_t i) {
    const int64_t at = view.place(i);
    with_type(view.type,
              [&]<class T>(T) { memset(static_cast<T*>(view.data) + at, 0xff, sizeof(T)); });
  });
}

struct Copy {
  View source, target;
  int to_tf32;
};

extern "C" __global__ void copy(Copy job) {
  for_each(job.target.count(), [&](int64_t i) {
    const float value = job.source.read(i);
    const float nearest = __int_as_float((__float_as_int(value) + tf32_tie) & ~tf32_dropped);
    job.target.write(i, job.to_tf32 ? nearest : value);
  });
}

struct Scan {
  const uint64_t* words;
  int64_t count;
  uint64_t* checksum;
};

// Erased words add nothing, so memory that nobody wrote has a checksum of 0.
extern "C" __global__ void checksum(Scan job) {
  uint64_t sum = 0;
  for_each(job.count, [&](int64_t i) {
    if (~job.words[i]) sum += mixed(job.words[i] + mixed(i));
  });
  if (sum) atomicAdd(job.checksum, sum);
}

struct Tally {
  uint64_t bad, not_a_number, first_bad;
  int first_row, last_row, first_col, last_col;  // the box round the bad elements
  float worst_share, got, want, allowed;         // the last three at `Compare::explain`
};

struct Compare {
  View got, sum, c, bias, scale_a, scale_b, scale_out, up;
  View slack;  // of each sum, beyond what the bound allows them all
  View other;  // sums that are right too, as is anything between them and `sum`
  Bound bound;
  Tally* tally;
  int64_t explain;
};

extern "C" __global__ void compare(Compare job) {
  Tally& all = *job.tally;
  Tally own{0, 0, ~0ull, 0x7fffffff, -1, 0x7fffffff, -1, 0};
  for_each(job.got.count(), [&](int64_t i) {
    const float got = job.got.read(i);
    const double scale = double(job.scale_a.read(i, 1)) * job.scale_b.read(i, 1);
    const double sum = job.sum.read(i), other = job.other.read(i, sum);
    const Terms terms{(sum + other) / 2, job.c.read(i), job.bias.read(i), scale,
                      double(job.up.read(i, job.bound.gated ? 0 : 1)) * job.scale_out.read(i, 1)};
    Bound bound = job.bound;
    bound.sum_absolute += job.slack.read(i) + fabs(sum - other) / 2;
    const Judgement seen = judge(got, terms, bound);
    if (i == job.explain) all.got = got, all.want = seen.want, all.allowed = seen.allowed;
    own.worst_share = fmaxf(own.worst_share, seen.share);
    if (!seen.bad) return;
    const int row = i / job.got.cols, col = i % job.got.cols;
    ++own.bad, own.not_a_number += got != got, own.first_bad = smaller<uint64_t>(own.first_bad, i);
    own.first_row = smaller(own.first_row, row), own.last_row = larger(own.last_row, row);
    own.first_col = smaller(own.first_col, col), own.last_col = larger(own.last_col, col);
  });
  // Floats that are not negative order as their bits do.
  if (own.worst_share > 0) atomicMax((int*)&all.worst_share, __float_as_int(own.worst_share));
  if (!own.bad) return;
  atomicAdd(&all.bad, own.bad), atomicAdd(&all.not_a_number, own.not_a_number);
  atomicMin(&all.first_bad, own.first_bad);
  atomicMin(&all.first_row, own.first_row), atomicMax(&all.last_row, own.last_row);
  atomicMin(&all.first_col, own.first_col), atomicMax(&all.last_col, own.last_col);
}

struct Pause {
  int64_t cycles;
};

extern "C" __global__ void pause(Pause job) {
  for (const int64_t start = clock64(); clock64() - start < job.cycles;) {
  }
}
