// The numbers that quantised operands stand for. It follows the formats' descriptions in
// spec/aspects/, one element at a time, and shares no code with the kernels that it checks.
#pragma once
#include "random.cuh"
#include "view.cuh"

constexpr int block_rows = 64, block_depth = 128, code_bytes = block_rows * block_depth / 2;

// A number is its value times a scale, which covers 128 columns of `rows_sharing` rows.
struct Blocks {
  View numbers, values, scales;
  int64_t rows_sharing;
};

extern "C" __global__ void dequantise(Blocks job) {
  const int64_t rows = job.numbers.rows, cols = job.numbers.cols;
  for_each(job.numbers.count(), [&](int64_t i) {
    const int64_t line = i / cols,
                  down = line / rows * job.scales.rows + line % rows / job.rows_sharing;
    const float scale = job.scales.read(down * job.scales.cols + i % cols / block_depth);
    job.numbers.write(i, job.values.read(i) * scale);
  });
}

// The values are e4m3.
extern "C" __global__ void quantise(Blocks job) {
  const int64_t rows = job.numbers.rows, cols = job.numbers.cols;
  for_each(job.scales.count(), [&](int64_t block) {
    const int64_t down = block / job.scales.cols, above = down / job.scales.rows * rows;
    const int64_t top = down % job.scales.rows * job.rows_sharing;
    const int64_t left = block % job.scales.cols * block_depth;
    const auto for_each_element = [&](auto visit) {
      for (int64_t row = top; row < smaller(rows, top + job.rows_sharing); ++row)
        for (int64_t col = left; col < smaller(cols, left + block_depth); ++col)
          visit((above + row) * cols + col);
    };
    float most = 0x1p-100f;
    for_each_element([&](int64_t i) { most = fmaxf(most, fabsf(job.numbers.read(i))); });
    const float scale = most / 448;
    job.scales.write(block, scale);
    for_each_element([&](int64_t i) { job.values.write(i, job.numbers.read(i) / scale); });
  });
}

// Of a row's 16 words for 128 of K: nibble 4e + j of word 4t + w has k = 32w + 8j + 2t + e.
__forceinline__ int code_at(const uint32_t* words, int64_t stride, int k) {
  const int w = k / 32, j = k / 8 % 4, t = k / 2 % 4, e = k % 2;
  return words[(4 * t + w) * stride] >> 4 * (4 * e + j) & 15;
}

// Stage 13's weights, without their scales.
struct Words {
  View words, values;
};

extern "C" __global__ void unpack_words(Words job) {
  for_each(job.values.count(), [&](int64_t i) {
    const int64_t row = i / job.values.cols, k = i % job.values.cols;
    const int64_t first = job.words.place(row * job.words.cols + k / block_depth * 16);
    const uint32_t* words = static_cast<uint32_t*>(job.words.data) + first;
    job.values.write(i, code_at(words, job.words.col_stride, k % block_depth) - 8);
  });
}

// A weight as `harness.pack` lays it out.
struct Packed {
  View bytes;
  int block_bytes, groups;  // of a block, and of one of its rows
  int is_mxfp4, has_zeros;
  Type scale_type;

  // They count along a strip of rows, then down, then through the batch.
  __forceinline__ uint8_t* block(int64_t index) const {
    return static_cast<uint8_t*>(bytes.data) + bytes.place(index * block_bytes);
  }
  __forceinline__ View scales(uint8_t* block) const {
    return {block + code_bytes, 1, block_rows * groups, 0, 1, scale_type};
  }
  __forceinline__ uint8_t* zeros(uint8_t* block) const {
    return block + block_bytes - block_rows * groups;
  }
};

struct Drawing {
  Packed weight;
  uint64_t seed;
  float scale;  // a power of two
  int powers_of_two;
};

// Any codes and zeros. int4's scales have either sign.
extern "C" __global__ void draw_packed(Drawing job) {
  constexpr int words = code_bytes / 4;
  const Packed& weight = job.weight;
  for_each(weight.bytes.count() / weight.block_bytes * words, [&](int64_t i) {
    uint8_t* block = weight.block(i / words);
    const int at = i % words;
    reinterpret_cast<uint32_t*>(block)[at] = random_bits(job.seed, 2 * i);
    if (at >= block_rows * weight.groups) return;
    const uint64_t bits = random_bits(job.seed, 2 * i + 1);
    const float scale = job.scale * factor(bits, job.powers_of_two || weight.is_mxfp4);
    if (weight.is_mxfp4)
      block[code_bytes + at] = ilogbf(scale) + 127;
    else
      weight.scales(block).write(at, bits & 2 ? -scale : scale);
    if (weight.has_zeros) weight.zeros(block)[at] = bits >> 2 & 15;
  });
}

struct Unpacking {
  Packed weight;
  View numbers;      // in the activations' type, to which a scale is rounded too
  const int* order;  // if set, column k of the weight is column `order[k]` of the numbers
};

extern "C" __global__ void unpack(Unpacking job) {
  const Packed& weight = job.weight;
  const int64_t rows = job.numbers.rows, cols = job.numbers.cols;
  const int64_t steps = weight.bytes.cols / weight.block_bytes;
  for_each(job.numbers.count(), [&](int64_t i) {
    const int64_t line = i / cols, row = line % rows, k = i % cols;
    const int64_t strip = line / rows * weight.bytes.rows + row / block_rows;
    uint8_t* block = weight.block(strip * steps + k / block_depth);
    const int own = row % block_rows, depth = k % block_depth;
    const int code = code_at(reinterpret_cast<uint32_t*>(block) + 16 * own, 1, depth);
    const int group = own * weight.groups + depth * weight.groups / block_depth;
    float value, scale;
    if (weight.is_mxfp4) {
      const int exponent = code / 2 % 4, mantissa = code % 2;
      value = exponent ? ldexpf(1 + 0.5f * mantissa, exponent - 1) : 0.5f * mantissa;
      value = code & 8 ? -value : value;
      scale = ldexpf(1, block[code_bytes + group] - 127);
    } else {
      value = code - (weight.has_zeros ? weight.zeros(block)[group] : 8);
      scale = weight.scales(block).read(group);
    }
    const int64_t col = job.order ? job.order[k] : k;
    job.numbers.write(line * cols + col, value * rounded(scale, job.numbers.type));
  });
}
