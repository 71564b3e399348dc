// The queries of attention in INT8, which each thread block quantizes for itself.
#pragma once

#include "int8_tiles.cuh"
#include "softmax16.cuh"

struct Int8Problem {
  Tensor q;
  Mask mask;
  const FirstKeys* firsts;
  const Int8Tile* tiles;
  uint32_t* out;
  int heads;  // of Q, counted through the batch
  int group;  // heads of Q to one of K and V
  int dim;
  float scale;  // takes a score to a logit in base 2; not zero
};

// The queries take over the sign of the scale.
template <int kRowTiles>
struct Int8Queries : Queries16<2 * kRowTiles> {
  using Base = Queries16<2 * kRowTiles>;
  using Base::parts;
  using ForEachRow = float[2 * kRowTiles];

  __device__ Int8Queries(const Int8Problem& p, int head, int row) : Base(p.q, head, row, p.dim) {
    if (p.scale > 0) return;
    for (auto& part : parts) {
      for (auto& own : part) {
        for (uint32_t& pair : own.words) pair ^= 0x80008000;
      }
    }
  }

  __device__ void find_first_scores(WarpScores<kRowTiles>& s, const FirstKeys& first) const {
#pragma unroll
    for (int n = 0; n < kDim / 32 * kKeys / 8; ++n) {
      const int part = n / 8, keys = n % 8;
      const uint4 k = read_packed(first.keys.chunks[part][keys][threadIdx.x % 32]);
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) {
        const uint32_t *upper = parts[part][2 * m].words, *lower = parts[part][2 * m + 1].words;
        mma(Element{}, s[m][keys], {upper[0], lower[0], upper[1], lower[1]}, {k.x, k.y});
        mma(Element{}, s[m][keys], {upper[2], lower[2], upper[3], lower[3]}, {k.z, k.w});
      }
    }
  }

  // Gives each row's scale, and its product with the mean that the later keys have lost.
  // `put` gets the lane's row, a number of 32 channels, and its eight codes of those.
  template <class Put>
  __device__ void quantize(Put put, const FirstKeys& first, ForEachRow& scales,
                           ForEachRow& lost) const {
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      Vec8<f32> balanced[kDim / 32];
      const auto [amax, product] = this->balance(balanced, i, first.balance);
      scales[i] = int8_scale(amax_across<4>(amax)), lost[i] = quad_sum(product);
      const float inverse = 1 / scales[i];
#pragma unroll
      for (int part = 0; part < kDim / 32; ++part)
        put(i, part, int8_codes(balanced[part], inverse));
    }
  }
};

// From here on the scores have lost the mean, and are in the queries' scales. The statistics may
// hold tokens that come after a row. Such a row must not be touched by them.
template <int kRowTiles>
__device__ void leave_first_tile(Softmax16<kRowTiles>& softmax, float (&to_logit)[2 * kRowTiles],
                                 const float (&lost)[2 * kRowTiles], float scale,
                                 const SequenceMask& mask, int row) {
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) {
    const bool reaches = mask.end_of_seen(row + 8 * i) > mask.start + kKeys;
    softmax.row_max[i] -= reaches ? lost[i] * scale : 0;
    to_logit[i] = reaches ? max_magnitude(to_logit[i] * scale, 0x1p-126f) : 1;
  }
}
