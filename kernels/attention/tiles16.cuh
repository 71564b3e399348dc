// Tiles of keys and values in the input's own 16 bits, and the queries that meet them.
#pragma once

#include "mask.cuh"
#include "order.cuh"
#include "tensor.cuh"

constexpr int kKeys = 64;          // in a tile
constexpr int kChunks = kDim / 8;  // of eight channels, in a row

// Keys lie as the MMA wants them, so a lane's part of an operand is one load. A sum does not mind
// the order of its channels: of every 32, lane t of a quad takes 8t to 8t + 7, in Q and in K.
struct Keys {
  uint4 chunks[kDim / 32][kKeys / 8][32];  // by channels, eight keys, and lane
};

// Rows of V. Chunk c of row r lies at c ^ (r % 8), so that ldmatrix has no bank conflicts.
struct Values {
  uint4 chunks[kKeys][kChunks];
};

// What a sequence's first tile says about each channel of K.
struct alignas(16) Balance {
  float means[kDim];    // which quantized keys lose
  float spreads[kDim];  // which divide those keys, and multiply the queries
};

// The kernels on wgmma bring a `Balance`, and a sequence's first keys, to shared memory. The others
// read them through the read-only cache.
#if WGMMA
template <class T>
__device__ T read_packed(const T& x) {
  return x;
}
#else
template <class T>
__device__ T read_packed(const T& x) {
  return __ldg(&x);
}
#endif

__device__ inline Vec8<f32> eight_packed(const float* x) {
  const uint4* quads = reinterpret_cast<const uint4*>(x);
  const uint4 a = read_packed(quads[0]), b = read_packed(quads[1]);
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

// A thread's eight rows of one chunk of channels.
using Rows8 = Vec8<Element>[8];

__device__ inline uint4 bytes_of(const Vec8<Element>& x) {
  return {x.words[0], x.words[1], x.words[2], x.words[3]};
}

// A lane's part of its rows of Q, which lie eight apart.
template <int kLaneRows>
struct Queries16 {
  Vec8<Element> parts[kDim / 32][kLaneRows];

  __device__ Queries16(const Tensor& q, int head, int row, const int& dim) {
#pragma unroll
    for (int part = 0; part < kDim / 32; ++part) {
      const int channel = 32 * part + threadIdx.x % 4 * 8;
      load_rows<8>(parts[part], q, q.head(head), row, q.rows, channel, dim);
    }
  }

  // `chunk(i, n)` has eight channels of row i, from 8n on.
  template <class Chunk>
  __device__ explicit Queries16(Chunk chunk) {
#pragma unroll
    for (int n = 0; n < kDim / 32 * kLaneRows; ++n) {
      const uint4 x = chunk(n % kLaneRows, n / kLaneRows * 4 + threadIdx.x % 4);
      parts[n / kLaneRows][n % kLaneRows] = {{x.x, x.y, x.z, x.w}};
    }
  }

  // Row i times the spreads. It gives the lane's largest magnitude there, and the lane's part of
  // the row's product with the mean that the keys have lost.
  __device__ float2 balance(Vec8<f32> (&balanced)[kDim / 32], int i, const Balance& by) const {
    float amax = 0, product = 0;
#pragma unroll
    for (int part = 0; part < kDim / 32; ++part) {
      const int channel = 32 * part + threadIdx.x % 4 * 8;
      const auto spreads = eight_packed(by.spreads + channel);
      const auto means = eight_packed(by.means + channel);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        balanced[part].words[j] = __float_as_uint(parts[part][i][j] * spreads[j]);
        product += parts[part][i][j] * means[j];
      }
      amax = max_magnitude(amax, amax_of(balanced[part]));
    }
    return {amax, product};
  }
};
