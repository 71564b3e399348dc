// A pre-pass's tile of K and V, centered and balanced, in the registers of a thread block.
#pragma once

#include "balancing.cuh"
#include "division.cuh"
#include "units.cuh"

// A thread block takes one tile of one head, and finds the first 64 keys' statistics for itself.
// It has kDim threads for every 64 keys. Each has eight rows of eight channels in K, and another
// such square in V.
template <class Tiles>
struct TileOperands {
  static constexpr int kThreads = kDim * Tiles::kLength / kKeys;
  Rows8 keys, values;
  float means[8], inverses[8];
  TileUnits units;

  // K's blocks run along the channels, and V's along the keys. Neighboring threads share a block.
  __device__ static int key_row() { return threadIdx.x / kChunks * 8; }
  __device__ static int key_channel() { return threadIdx.x % kChunks * 8; }
  __device__ static int value_row() { return threadIdx.x % (Tiles::kLength / 8) * 8; }
  __device__ static int value_channel() { return threadIdx.x / (Tiles::kLength / 8) * 8; }

  // False if the sequence ends before this tile does.
  __device__ bool load(const Quantized& p) {
    const int head = blockIdx.x / p.tile_count, tile = blockIdx.x % p.tile_count;
    const SequenceMask mask = p.mask.of(head / p.k.heads);
    if (tile >= Tiles::before(mask, mask.end)) return false;
    const Element *k = p.k.head(head), *v = p.v.head(head);
    Rows8 first_keys;
    const int first = Tiles::first_key(mask, tile);
    if (threadIdx.x < kDim) {
      load_rows<1>(first_keys, p.k, k, mask.start + key_row(), mask.end, key_channel(), p.dim);
    }
    load_rows<1>(keys, p.k, k, first + key_row(), mask.end, key_channel(), p.dim);
    load_rows<1>(values, p.v, v, first + value_row(), mask.end, value_channel(), p.dim);
    __shared__ KeyStatistics found_smem;
    find_statistics<kThreads>(found_smem, first_keys);
    if (tile == 0 && threadIdx.x < kDim) found_smem.store(p.balances[head]);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      means[j] = found_smem.means[key_channel() + j];
      inverses[j] = found_smem.inverses[key_channel() + j];
    }
    find_units();
    return true;
  }

  // Eight channels of the thread's key i, in units.
  __device__ Vec8<f32> key(int i, float unit) const {
    Vec8<f32> x;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float balanced = (keys[i][j] - means[j]) * inverses[j];
      x.words[j] = __float_as_uint(balanced * inverse_of_power(unit));
    }
    return x;
  }

  // Eight keys of the thread's channel j of V, in units.
  __device__ Vec8<f32> channel(int j, float unit) const {
    Vec8<f32> x;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      x.words[i] = __float_as_uint(values[i][j] * inverse_of_power(unit));
    }
    return x;
  }

 private:
  __device__ void find_units() {
    float of_keys = 0, of_values = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      of_keys = max_magnitude(of_keys, amax_of(key(i, 1)));
      of_values = max_magnitude(of_values, amax_of(values[i]));
    }
    // The bits of a magnitude order as the magnitudes do, with NaN on top.
    __shared__ float2 of_warps_smem[kThreads / 32];
    const auto of_warp = [](float amax) {
      return __uint_as_float(__reduce_max_sync(~0u, __float_as_uint(amax)));
    };
    const float2 own = {of_warp(of_keys), of_warp(of_values)};
    if (threadIdx.x % 32 == 0) of_warps_smem[threadIdx.x / 32] = own;
    __syncthreads();
    for (const float2 other : of_warps_smem) {
      of_keys = max_magnitude(of_keys, other.x), of_values = max_magnitude(of_values, other.y);
    }
    // Rounding hides a NaN in K, so V's unit carries that too.
    units = {unit_of(of_keys), unit_of(of_values) + 0 * unit_of(of_keys)};
  }
};
