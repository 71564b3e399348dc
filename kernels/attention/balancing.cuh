// Each channel's mean and spread in a sequence's first tile of keys, found by the first kDim
// threads.
#pragma once

#include "tiles16.cuh"

struct KeyStatistics {
  alignas(16) float means[kDim], spreads[kDim], inverses[kDim];

  __device__ void store(Balance& to) const {
    to.means[threadIdx.x] = means[threadIdx.x];
    to.spreads[threadIdx.x] = spreads[threadIdx.x];
  }
};

// A channel's spread is its range in the first tile. But a channel that hardly moves there may do
// so later, and would then swamp the others. So none is taken as under a sixteenth of the usual.
// Any further threads of the block only join the barriers.
template <int kThreads = kDim>
__device__ void find_statistics(KeyStatistics& found_smem, const Rows8& rows) {
  struct alignas(16) Part {
    float sum, low, high;
  };
  __shared__ Part parts[8][8][kChunks + 1];  // by rows, channel of the chunk, and chunk
  __shared__ int exponents[kDim / 32];
  const bool helps = kThreads == kDim || threadIdx.x < kDim;
#pragma unroll
  for (int j = 0; j < 8 && helps; ++j) {
    Part own = {0, rows[0][j], rows[0][j]};
#pragma unroll
    for (const auto& row : rows) {
      own = {own.sum + row[j] * (1.f / kKeys), fminf(own.low, row[j]), fmaxf(own.high, row[j])};
    }
    parts[threadIdx.x / kChunks][j][threadIdx.x % kChunks] = own;
  }
  __syncthreads();
  const int channel = helps ? threadIdx.x : 0;
  auto [mean, low, high] = parts[0][channel % 8][channel / 8];
#pragma unroll
  for (int group = 1; group < 8; ++group) {
    const Part other = parts[group][channel % 8][channel / 8];
    mean += other.sum, low = fminf(low, other.low), high = fmaxf(high, other.high);
  }
  const float range = fminf(high - low, 0x1p120f);
  const bool moves = helps && range >= 0x1p-120f;
  const int of_warp = __reduce_add_sync(~0u, moves ? __float_as_int(range) >> 23 : 0);
  if (helps && channel % 32 == 0) exponents[channel / 32] = of_warp;
  const int moving = __syncthreads_count(moves);
  int total = 0;
  for (int part : exponents) total += part;
  const float usual = moving ? __int_as_float(total / moving << 23) : 1;
  if (helps) {
    found_smem.means[channel] = mean;
    found_smem.spreads[channel] = moves ? fmaxf(range, usual / 16) : usual;
    found_smem.inverses[channel] = 1 / found_smem.spreads[channel];
  }
  __syncthreads();
}
