// One step of attention over the cache. As in `Linear`, the cache is the MMA's A, and goes from
// global memory straight to the lanes that use it. Up to eight query heads of a group are its B.
#pragma once

#include "cache.cuh"
#include "loads.cuh"
#include "mma.cuh"
#include "pdl.cuh"

// What a run of tokens gives a query head. Probabilities are 2^(score - row_max).
struct Partial {
  float acc[DIM];  // of probability times value
  float row_max, row_sum;
};

struct Step {
  Cache cache;
  Tensor query;
  Partial* partials;  // (batch, query heads, splits)
  Value* out;         // (batch, query heads, DIM)
  float factor;       // the softmax's scale, times log2(e)
  int group, splits;
};

constexpr int kAttendWarps = 4, kAttendTiles = 2;  // tiles that a warp has in flight
constexpr float kLowest = -0x1.fffffep127f;

__device__ inline float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A lane's share of a tile.
struct Share {
  static constexpr int kScaleWords = DIM == 256 ? 2 : 1;  // of four scales each
  uint4 keys[Tile::kQuads], values[Tile::kQuads];
  uint32_t key_scales[kScaleWords], value_scales[kScaleWords];

  template <Load kLoad>
  __device__ static Share of(const Tile& tile) {
    const int lane = threadIdx.x % 32;
    Share share;
#pragma unroll
    for (int q = 0; q < Tile::kQuads; ++q) share.keys[q] = load_quad<kLoad>(&tile.keys[q][lane]);
#pragma unroll
    for (int q = 0; q < Tile::kQuads; ++q) {
      share.values[q] = load_quad<kLoad>(&tile.values[q][lane]);
    }
#pragma unroll
    for (int w = 0; w < kScaleWords; ++w) {
      const void* bytes = tile.key_scales[lane] + 4 * w;
      share.key_scales[w] =
          DIM == 64 ? *static_cast<const uint16_t*>(bytes) : *static_cast<const uint32_t*>(bytes);
      share.value_scales[w] =
          *reinterpret_cast<const uint32_t*>(tile.value_scales[lane / 4 * DIM / 128 + w][lane % 4]);
    }
    return share;
  }

  __device__ Pairs key(int r, int i) const {
    const int word = Tile::kWords * r + i;
    return unpack(word_of(keys[word / 4], word % 4),
                  bf16x2::spread(Nvfp4Bytes::multipliers(key_scales[i / 4], r), i / 2 % 2));
  }
  __device__ Pairs value(int r, int i) const {
    const int word = Tile::kWords * r + i;
    return unpack(word_of(values[word / 4], word % 4),
                  Nvfp4Bytes::multipliers(value_scales[i / 4], r));
  }
};

// One warp's running softmax. Lane 4g + t has the scores of tokens g and g + 8 for heads 2t and
// 2t + 1, and the sums of those heads for DIM/8 channels.
struct Softmax {
  float acc[DIM / 16][4] = {}, row_max[2] = {kLowest, kLowest}, row_sum[2] = {};

  // `row_max` need not be the largest score. It follows only when a probability would pass 2^8.
  __device__ void update_row_max(const float (&scores)[4]) {
    float largest[2] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (!__any_sync(0xffffffff, fmaxf(largest[0] - row_max[0], largest[1] - row_max[1]) > 8))
      return;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2) {
        largest[h] = fmaxf(largest[h], __shfl_xor_sync(0xffffffff, largest[h], distance));
      }
      const float raised = fmaxf(largest[h], row_max[h]), shrink = exp2_fast(row_max[h] - raised);
      row_max[h] = raised, row_sum[h] *= shrink;
#pragma unroll
      for (auto& sum : acc) sum[h] *= shrink, sum[h + 2] *= shrink;
    }
  }

  // `parts` are this warp's, for eight heads.
  __device__ void store(Partial (&parts)[8]) {
    const int g = threadIdx.x % 32 / 4;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Partial& part = parts[threadIdx.x % 4 * 2 + h];
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2) {
        row_sum[h] += __shfl_xor_sync(0xffffffff, row_sum[h], distance);
      }
      if (g == 0) part.row_max = row_max[h], part.row_sum = row_sum[h];
#pragma unroll
      for (int j = 0; j < DIM / 8; ++j) part.acc[g * (DIM / 8) + j] = acc[j / 2][j % 2 * 2 + h];
    }
  }
};

// The two GEMMs around that softmax.
struct Attention : Softmax {
  static constexpr int kTerms = kIsHalf<Value> ? 2 : 1;  // a float16 is the sum of two bfloat16
  uint32_t query[kTerms][DIM / 8];
  float factor;

  __device__ Attention(const Step& step, int sequence, int head)
      : factor(step.factor * step.cache.key_scale * kCacheUnit) {
#pragma unroll
    for (int i = 0; i < DIM / 8; ++i) {
      const int channel = threadIdx.x % 4 * (DIM / 4) + 2 * i;
      const float a = step.query.at(sequence, head, 0, channel);
      const float b = step.query.at(sequence, head, 0, channel + 1);
      const uint32_t near = query[0][i] = pack(bf16{}, a, b);
      if constexpr (kTerms == 2) {
        query[kTerms - 1][i] =
            pack(bf16{}, a - __uint_as_float(near << 16), b - __uint_as_float(near & 0xffff0000));
      }
    }
  }

  __device__ void find_scores(const Share& share, float (&scores)[4]) const {
    float chains[2][4] = {};  // two, so that an MMA need not wait for the last
#pragma unroll
    for (int i = 0; i < Tile::kWords; ++i) {
      const Pairs upper = share.key(0, i), lower = share.key(1, i);
#pragma unroll
      for (int n = 0; n < 2 * kTerms; ++n) {
        const int p = n % 2 * 2;
        mma(bf16{}, chains[n % 2],
            {upper.pairs[p], lower.pairs[p], upper.pairs[p + 1], lower.pairs[p + 1]},
            {query[n / 2][4 * i + p], query[n / 2][4 * i + p + 1]});
      }
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) scores[r] = (chains[0][r] + chains[1][r]) * factor;
  }

  // `count` of the tile's tokens belong to the sequence. The rest may hold anything, even NaN.
  __device__ void add_tile(Share share, int count) {
    float scores[4];
    find_scores(share, scores);
    if (count < 16) {
      const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (g + r / 2 * 8 >= count) scores[r] = __uint_as_float(0xff800000);
        if (2 * t + r / 2 + r % 2 * 8 >= count) share.value_scales[0] &= ~(0xffu << 8 * r);
      }
    }
    update_row_max(scores);
    uint32_t probabilities[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float a = exp2_fast(scores[2 * r] - row_max[0]),
                  b = exp2_fast(scores[2 * r + 1] - row_max[1]);
      row_sum[0] += a, row_sum[1] += b;
      probabilities[r] = transposed(pack(bf16{}, a, b));
    }
#pragma unroll
    for (int i = 0; i < Tile::kWords; ++i) {
      const Pairs first = share.value(0, i), second = share.value(1, i);
#pragma unroll
      for (int p = 0; p < 4; p += 2) {
        mma(bf16{}, acc[2 * i + p / 2],
            {first.pairs[p], first.pairs[p + 1], second.pairs[p], second.pairs[p + 1]},
            probabilities);
      }
    }
  }
};

// One channel of `count` partial results, `stride` apart, as one. The order is fixed.
struct Merged {
  float sum = 0, row_max = kLowest, row_sum = 0;

  __device__ Merged(const Partial* parts, int count, int stride, int channel) {
#pragma unroll 8
    for (int i = 0; i < count; ++i) row_max = fmaxf(row_max, parts[i * stride].row_max);
#pragma unroll 8
    for (int i = 0; i < count; ++i) {
      const Partial& part = parts[i * stride];
      const float rescale = exp2_fast(part.row_max - row_max);
      sum += rescale * part.acc[channel], row_sum += rescale * part.row_sum;
    }
  }
};

// A thread block takes one split of one sequence, for up to eight query heads of one group. The
// lengths are read here, so a CUDA graph stays right while they grow.
template <Load kLoad>
__device__ void attend(const Step& step) {
  pdl_wait_and_launch_dependents();
  const int passes = (step.group + 7) / 8, warp = threadIdx.x / 32;
  const int pass = blockIdx.x % passes, split = blockIdx.x / passes % step.splits;
  const int which = blockIdx.x / passes / step.splits;
  const int sequence = which / step.cache.heads, head = which % step.cache.heads;
  const int heads = min(step.group - 8 * pass, 8);

  const int stated = step.cache.lengths[sequence], length = step.cache.holds(stated) ? stated : 0;
  const int all = (length + 15) / 16, each = (all + step.splits - 1) / step.splits;
  const int end = min((split + 1) * each, all);
  const Tile* tiles = step.cache.head(sequence, head);
  Attention attention(step, sequence,
                      head * step.group + 8 * pass + min(int(threadIdx.x % 32 / 4), heads - 1));
#pragma unroll 1
  for (int tile = split * each + kAttendTiles * warp; tile < end;
       tile += kAttendTiles * kAttendWarps) {
    Share shares[kAttendTiles];
#pragma unroll
    for (int i = 0; i < kAttendTiles; ++i)
      shares[i] = Share::of<kLoad>(tiles[min(tile + i, end - 1)]);
    keep_loads_together();
#pragma unroll
    for (int i = 0; i < kAttendTiles; ++i) {
      attention.add_tile(shares[i], min(length, 16 * end) - 16 * (tile + i));
    }
  }

  __shared__ Partial parts_smem[kAttendWarps][8];
  attention.store(parts_smem[warp]);
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < heads * DIM; i += 32 * kAttendWarps) {
    const Merged merged(&parts_smem[0][i / DIM], kAttendWarps, 8, i % DIM);
    const int64_t query_head = int64_t(which) * step.group + 8 * pass + i / DIM;
    Partial& part = step.partials[query_head * step.splits + split];
    part.acc[i % DIM] = merged.sum;
    if (i % DIM == 0) part.row_max = merged.row_max, part.row_sum = merged.row_sum;
  }
}

#define ATTEND_KERNEL(name, load)                                                            \
  extern "C" __global__ void __launch_bounds__(32 * kAttendWarps, 4) name(const Step step) { \
    attend<load>(step);                                                                      \
  }
