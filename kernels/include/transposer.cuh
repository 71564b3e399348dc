// The epilogue of a kernel that has computed its result transposed. A warp has 16 columns, and its
// lane 4g + t has columns g and g + 8 of rows 2t and 2t + 1, in every eight.
#pragma once

#include "pipeline.cuh"

// Four warps turn their 64 columns over in shared memory, a strip of rows at a time. A thread then
// stores 16 bytes of a row, and a warp whole lines of the cache.
template <class T>
struct Transposer {
  static constexpr int kCount = 16 / sizeof(T), kRows = 128 / (64 / kCount);
  struct alignas(16) Chunk {
    T values[kCount];
  };
  Chunk strips[2][kRows][64 / kCount + 1];  // the spare chunk spreads a store over all the banks

  // `value(i)` is what the lane's i-th sum comes to, and `row_gmem(r)` is where row r's 64 columns
  // start. Only `rows` and `columns` of them exist, and the rows lie `stride` values apart.
  template <int kHeight, class Value, class Row>
  __device__ void store(int rows, int columns, int stride, Value value, Row row_gmem) {
    const int thread = threadIdx.x % 128, own_row = thread / (64 / kCount);
    const int own_chunk = thread % (64 / kCount), g = thread % 32 / 4, t = thread % 4;
    const auto meet = [] { sync_threads(1 + threadIdx.x / 128, 128); };
    meet();  // the last call's strips have been read
#pragma unroll
    for (int first = 0; first < kHeight; first += kRows) {
      auto& strip = strips[first / kRows % 2];  // of two, so that one barrier is enough for each
#pragma unroll
      for (int i = 0; i < kRows / 2 && first / 2 + i < kHeight / 2; i += 2) {
        const int row = i / 4 * 8 + 2 * t, column = thread / 32 * 16 + i / 2 % 2 * 8 + g;
        narrow(value(first / 2 + i), value(first / 2 + i + 1),
               reinterpret_cast<T*>(strip[row])[column],
               reinterpret_cast<T*>(strip[row + 1])[column]);
      }
      meet();
      if (first + own_row < min(rows, kHeight)) {
        put(row_gmem(first + own_row) + kCount * own_chunk, strip[own_row][own_chunk],
            columns - kCount * own_chunk, stride % kCount == 0);
      }
    }
  }

 private:
  // Two to an instruction. Given one sum at a time, ptxas 13.0 waits after each wgmma of the loop.
  __device__ static void narrow(float a, float b, T& first, T& second) {
    if constexpr (sizeof(T) == 2) {
      const uint32_t pair = pack(T{}, a, b);
      first = {uint16_t(pair)}, second = {uint16_t(pair >> 16)};
    } else {
      first = a, second = b;
    }
  }

  // Only if rows do not start on 16 bytes is each value stored alone.
  __device__ static void put(T* to_gmem, const Chunk& from_smem, int columns, bool aligned) {
    if (aligned) {
      if (columns > 0) *reinterpret_cast<Chunk*>(to_gmem) = from_smem;
      return;
    }
#pragma unroll 1
    for (int i = 0; i < min(columns, kCount); ++i) to_gmem[i] = from_smem.values[i];
  }
};
