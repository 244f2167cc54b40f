// Stores a 16-bit result in pieces of 16 rows by 64 columns, each by one warp alone.
//
// In registers a lane holds pairs of columns, and storing those directly would write half of each
// 32-byte sector at a time. A trip through shared memory turns them into whole rows.
#pragma once
#include "ptx/mma.cuh"
#include "ptx/warp.cuh"

constexpr int PIECE_ROWS = 16, PIECE_COLS = 64;

// A row-major matrix in global memory.
template <class T>
struct Rows {
  T* data;
  int64_t pitch;
  int rows, cols;

  __forceinline__ T* at(int row, int col) const { return data + row * pitch + col; }
  __forceinline__ bool is_aligned(int bytes) const {
    return (uint32_t(uint64_t(data)) | uint32_t(pitch * sizeof(T))) % bytes == 0;
  }
};

// One lane's part of a piece, already rounded: half the registers of the sums.
template <class T>
struct PackedPiece {
  uint32_t pairs[PIECE_COLS / 4];

  template <int COLS = PIECE_COLS>
  __forceinline__ void pack(const float* sums) {
#pragma unroll
    for (int i = 0; i < PIECE_COLS / 4; ++i)
      pairs[i] = i < COLS / 4 ? ptx::pack<T>(sums[2 * i], sums[2 * i + 1]) : 0;
  }
};

// A piece in shared memory, in the 128-byte swizzle, so TMA can store it too.
template <class T>
struct alignas(1024) Piece {
  static_assert(sizeof(T) == 2, "stmatrix moves 16-bit elements");
  uint4 chunks[PIECE_ROWS][8];

  __forceinline__ uint4& chunk(int row, int index) { return chunks[row][index ^ row % 8]; }

  __forceinline__ void fill(const PackedPiece<T>& packed) {
    const int lane = ptx::lane();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      ptx::stmatrix_x4(&chunk(lane % 16, 2 * i + lane / 16), &packed.pairs[4 * i]);
  }

  // Copies the first `cols` columns to (row, col) of `d`, clipped to its edges, at any alignment.
  __forceinline__ void copy_to(const Rows<T>& d, int row, int col, int cols = PIECE_COLS) {
    const int lane = ptx::lane(), rows = smaller(PIECE_ROWS, d.rows - row);
    cols = smaller(cols, d.cols - col);
    __syncwarp();  // the lanes read what other lanes wrote
    if (cols % 8 == 0 && d.is_aligned(16)) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int r = 4 * i + lane / 8, c = lane % 8 * 8;
        if (r < rows && c < cols) *(uint4*)d.at(row + r, col + c) = chunk(r, c / 8);
      }
    } else {
#pragma unroll 2
      for (int r = 0; r < rows; ++r) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int c = 32 * half + lane;
          if (c < cols) *d.at(row + r, col + c) = ((T*)&chunk(r, c / 8))[c % 8];
        }
      }
    }
    __syncwarp();  // and the next fill overwrites it
  }

  // Stores a warp's 16 rows of sums, in the layout of mma.sync and wgmma, at (row, col) of `d`.
  template <int SUMS>
  __forceinline__ void store(const float (&sums)[SUMS], const Rows<T>& d, int row, int col) {
    static_assert(2 * SUMS % PIECE_COLS == 0, "a warp's columns must be a multiple of 64");
#pragma unroll
    for (int c = 0; c < 2 * SUMS; c += PIECE_COLS) {
      PackedPiece<T> packed;
      packed.pack(&sums[c / 2]);
      fill(packed);
      copy_to(d, row, col + c);
    }
  }
};
