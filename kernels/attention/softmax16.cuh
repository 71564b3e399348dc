// The online softmax of flash.cuh, with probabilities and values in 16 bits. It is made so that no
// row's bits depend on any other row.
#pragma once

#include "mma.cuh"
#include "staging.cuh"
#include "tiles16.cuh"

// A warp has some tiles of 16 rows, and a lane two rows of each, which lie eight apart. Score
// [i / 2][n][i % 2 * 2 + j] is of the lane's row i, and of key 8n + 2 * (lane % 4) + j.
template <int kRowTiles>
using WarpScores = float[kRowTiles][kKeys / 8][4];

constexpr uint32_t kMinusInfinity = 0xff800000;  // the score of a hidden key

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <class Combine>
__device__ float across_quad(float x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0u, x, 1));
  return combine(x, __shfl_xor_sync(~0u, x, 2));
}
__device__ inline float quad_sum(float x) {
  return across_quad(x, [](float a, float b) { return a + b; });
}

// `row` is the lane's first.
template <int kRowTiles>
__device__ void hide(WarpScores<kRowTiles>& s, const SequenceMask& mask, int row, int first_key) {
  const int own_key = first_key + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) {
    const int from = mask.first_seen(row + 8 * i) - own_key;
    const int to = mask.end_of_seen(row + 8 * i) - own_key;
#pragma unroll
    for (int j = 0; j < kKeys / 4; ++j) {
      const int key = j / 2 * 8 + j % 2;
      if (key < from || key >= to)
        s[i / 2][j / 2][i % 2 * 2 + j % 2] = __uint_as_float(kMinusInfinity);
    }
  }
}

constexpr float kSlack = 8;  // a probability may reach 2^8

// Whether a row's maximum rises is up to that row alone. Returns the factor for its sums.
__device__ inline float raise_maximum(float& row_max, float lane_peak) {
  const float peak = across_quad(lane_peak, [](float a, float b) { return fmaxf(a, b); });
  const bool rises = peak - row_max > kSlack;
  const float factor = rises ? fast_exp2(row_max - peak) : 1;
  if (rises) row_max = peak;
  return factor;
}

// Every probability is 2^kHeadroom too small, and so is their sum.
template <int kRowTiles, int kHeadroom = 0>
struct Softmax16 {
  static constexpr int kLaneRows = 2 * kRowTiles;
  using Scores = WarpScores<kRowTiles>;
  using ForEachRow = float[kLaneRows];

  float out[kRowTiles][kDim / 8][4] = {};
  ForEachRow row_max, row_sum = {};

  __device__ Softmax16() {
    for (float& each : row_max) each = -0x1p127f;
  }

  // `to_logit` takes a row's scores to base 2, and is above zero.
  __device__ void add_tile(const Scores& s, const ForEachRow& to_logit, Values& v_smem) {
    raise_maxima(s, to_logit);
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t own_offset = (lane % 16 * kChunks + (lane / 16 ^ lane % 8)) * 16;
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      uint32_t p[kRowTiles][4];
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) exponentiate(p[m], s, to_logit, m, step);
#pragma unroll
      for (int n = 0; n < kDim / 8; n += 2) {
        uint32_t v[4];
        const char* rows = reinterpret_cast<char*>(&v_smem.chunks[16 * step][n / 8 * 8]);
        ldmatrix_transposing(v, rows + (own_offset ^ n % 8 * 16));
#pragma unroll
        for (int m = 0; m < kRowTiles; ++m) {
          mma(Element{}, out[m][n], p[m], {v[0], v[1]});
          mma(Element{}, out[m][n + 1], p[m], {v[2], v[3]});
        }
      }
    }
  }

  __device__ void raise_maxima(const Scores& s, const ForEachRow& to_logit) {
    raise_maxima(s, to_logit, [&](int i, float factor) { rescale(i, factor); });
  }

  __device__ void rescale(int i, float factor) {
#pragma unroll
    for (int j = 0; j < kDim / 4; ++j) out[i / 2][j / 2][i % 2 * 2 + j % 2] *= factor;
  }

  // The warp votes only on whether to look. If it does, `raised` gets each row and its factor.
  template <class Raised>
  __device__ void raise_maxima(const Scores& s, const ForEachRow& to_logit, Raised raised) {
    ForEachRow peaks;
    bool needed = false;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      float peak = s[i / 2][0][i % 2 * 2];
#pragma unroll
      for (int j = 1; j < kKeys / 4; ++j) peak = fmaxf(peak, s[i / 2][j / 2][i % 2 * 2 + j % 2]);
      peaks[i] = __fmul_ru(peak, to_logit[i]);  // rounded up, so that no power can overflow
      needed |= peaks[i] - row_max[i] > kSlack;
    }
    if (!__any_sync(~0u, needed)) return;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const float factor = raise_maximum(row_max[i], peaks[i]);
      row_sum[i] *= factor;
      raised(i, factor);
    }
  }

  __device__ void exponentiate(uint32_t (&p)[4], const Scores& s, const ForEachRow& to_logit, int m,
                               int step) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      float powers[2];
      exponentiate(powers, &s[m][2 * step + word / 2][word % 2 * 2], to_logit, 2 * m + word % 2);
      p[word] = pack(Element{}, powers[0], powers[1]);
    }
  }

  // Two scores of row i.
  __device__ void exponentiate(float* powers, const float* pair, const ForEachRow& to_logit,
                               int i) {
    const float top = kHeadroom ? row_max[i] + kHeadroom : row_max[i];
    powers[0] = fast_exp2(fmaf(pair[0], to_logit[i], -top));
    powers[1] = fast_exp2(fmaf(pair[1], to_logit[i], -top));
    row_sum[i] += powers[0] + powers[1];
  }

  // `to` points at the lane's first row. A row that sees no key gives zeros.
  __device__ void store(uint32_t* to, int dim, int row, int queries,
                        const SequenceMask& mask) const {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const float inverse = 1 / quad_sum(row_sum[i]);
      if (row + 8 * i >= queries) continue;
      const bool sees = mask.first_seen(row + 8 * i) < mask.end_of_seen(row + 8 * i);
#pragma unroll
      for (int n = 0; n < kDim / 8; ++n) {
        const float* pair = &out[i / 2][n][i % 2 * 2];
        const uint32_t both = pack_finite(Element{}, pair[0] * inverse, pair[1] * inverse);
        if (8 * n < dim) to[4 * (i * dim + n) + threadIdx.x % 4] = sees ? both : 0;
      }
    }
  }
};
