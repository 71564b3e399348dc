// How a pre-pass reads Q, K and V, and finds their means.
#pragma once

#include "eight.cuh"
#include "panels.cuh"
#include "switches.cuh"

// (batch, heads, rows, kDim), with strides in elements.
struct Tensor {
  const Element* base;
  int64_t batch_stride, head_stride, row_stride, channel_stride;
  int heads, rows;
  int64_t aligned;  // whether eight channels are one 16-byte load

  __device__ const Element* head(int h) const {
    return base + h / heads * batch_stride + h % heads * head_stride;
  }
  // Rows past the end are zeros.
  __device__ Eight<Element> load(const Element* head, int row, int channel) const {
    Eight<Element> v = {};
    if (row >= rows) return v;
    const Element* x = head + row * row_stride + channel * channel_stride;
    if (aligned) return load_eight(x);
#pragma unroll
    for (int j = 0; j < 8; ++j)
      v.words[j / 2] |= uint32_t(x[j * channel_stride].bits) << 16 * (j % 2);
    return v;
  }
};

// One thread's eight rows of eight channels.
struct Patch {
  Eight<Element> rows[8];

  __device__ Patch(const Tensor& x, int head, int first_row, int channel) {
    const Element* start = x.head(head);
#pragma unroll
    for (int i = 0; i < 8; ++i) rows[i] = x.load(start, first_row + i, channel);
  }
  // The bits of the largest magnitude in the whole warp's patches.
  __device__ uint32_t warp_amax() const {
    float amax = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) amax = max_magnitude(amax, amax_of(rows[i]));
    return __reduce_max_sync(kAllLanes, __float_as_uint(amax));
  }
};

// Along a row, neighbouring threads take neighbouring channels.
__device__ inline int patch_row() {
  return threadIdx.x / (kDim / 8) * 8;
}
__device__ inline int patch_channel() {
  return threadIdx.x % (kDim / 8) * 8;
}

// The sum of 128 rows. Thread c gets that of channel c.
__device__ double sum_rows(const Patch& patch) {
  __shared__ float eights_smem[kQueryBlock / 8][kDim];
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    float sum = patch.rows[0][j];
#pragma unroll
    for (int i = 1; i < 8; ++i) sum += patch.rows[i][j];
    eights_smem[patch_row() / 8][patch_channel() + j] = sum;
  }
  __syncthreads();
  double sum = 0;
  if (threadIdx.x < kDim) {
    for (const auto& eight : eights_smem) sum += eight[threadIdx.x];
  }
  return sum;
}

// In the type of the input, so that the correction's product is exact.
__device__ inline Element mean_of(double sum, int rows) {
  return narrowed<Element>(float(sum / rows));
}

// A thread's patch of the block of Q that its thread block takes. The block's mean and unit go to
// `means` and `units`. `sign` is that of the logits' scale, which Q takes over.
struct QueryPatch : Patch {
  const float* means_smem;
  float factor;  // takes a smoothed value to the unit

  __device__ static int blocks(const Tensor& q) { return (q.rows + kQueryBlock - 1) / kQueryBlock; }
  __device__ static int first(const Tensor& q) { return blockIdx.x % blocks(q) * kQueryBlock; }

  __device__ QueryPatch(const Tensor& q, float sign, Element* means, float* units)
      : Patch(q, blockIdx.x / blocks(q), first(q) + patch_row(), patch_channel()) {
    __shared__ float own_means_smem[kDim];
    __shared__ uint32_t amax_smem[2 * kDim / 32];
    uint32_t amax = warp_amax();
    if (threadIdx.x % 32 == 0) amax_smem[threadIdx.x / 32] = amax;
    const double sum = sum_rows(*this);
    if (threadIdx.x < kDim) {
      const Element mean = mean_of(sum * sign, min(q.rows - first(q), kQueryBlock));
      means[int64_t(blockIdx.x) * kDim + threadIdx.x] = mean;
      own_means_smem[threadIdx.x] = to_float(mean) * sign;
    }
    __syncthreads();
    for (uint32_t other : amax_smem) amax = max(amax, other);
    if (threadIdx.x == 0) units[blockIdx.x] = unit_of(amax);
    means_smem = own_means_smem, factor = sign / unit_of(amax);
  }
};
