// Before attention in INT8: center and balance K's channels, quantize each key, and lay V out.
#include "balancing.cuh"
#include "int8_tiles.cuh"
#include "pdl.cuh"

struct Packing {
  Tensor k, v;
  Mask mask;
  FirstKeys* firsts;
  Int8Tile* tiles;
  int dim;
};

__device__ void quantize_keys(Int8Keys& to, const Rows8& rows, const KeyStatistics& found_smem) {
  const int first_row = threadIdx.x / kChunks * 8, chunk = threadIdx.x % kChunks;
  float means[8], inverses[8];
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    means[j] = found_smem.means[8 * chunk + j], inverses[j] = found_smem.inverses[8 * chunk + j];
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    Vec8<f32> x;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      x.words[j] = __float_as_uint((rows[i][j] - means[j]) * inverses[j]);
    }
    const float scale = int8_scale(amax_across<kChunks>(amax_of(x)));
#if WGMMA
    to.codes.put(first_row + i, 8 * chunk, int8_codes(x, 1 / scale));
#else
    uint4& slot = to.codes[chunk / 8][first_row / 8][4 * i + chunk % 4];
    reinterpret_cast<uint2*>(&slot)[chunk / 4 % 2] = int8_codes(x, 1 / scale);
#endif
    // Lane i / 2 of a quad gets this key's scores.
    float* four = &to.scales[first_row / 16][i / 2].x;
    if (chunk == 0) four[first_row / 8 % 2 * 2 + i % 2] = scale;
  }
}

// A thread block to a tile of one head. Each finds the first tile's statistics for itself.
extern "C" __global__ void __launch_bounds__(kDim) int8_pack(Packing p) {
#if WGMMA
  pdl_wait_and_launch_dependents();
#endif
  const int count = (p.mask.keys + kKeys - 1) / kKeys;
  const int head = blockIdx.x / count, tile = blockIdx.x % count;
  const SequenceMask mask = p.mask.of(head / p.k.heads);
  if (tile * kKeys >= mask.end - mask.start) return;
  const int first_row = threadIdx.x / kChunks * 8, chunk = threadIdx.x % kChunks;
  const auto load = [&](Rows8& rows, const Tensor& x, int of_tile) {
    const int row = mask.start + of_tile * kKeys + first_row;
    load_rows<1>(rows, x, x.head(head), row, mask.end, 8 * chunk, p.dim);
  };
  Rows8 first_keys, keys, values;
  load(first_keys, p.k, 0), load(keys, p.k, tile), load(values, p.v, tile);
  Int8Tile& packed = p.tiles[blockIdx.x];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
#if WGMMA
    char* to = packed.v[chunk / 8].at(first_row + i, chunk % 8 * 16);
    *reinterpret_cast<uint4*>(to) = bytes_of(values[i]);
#else
    packed.v.chunks[first_row + i][chunk ^ i] = bytes_of(values[i]);
#endif
  }

  __shared__ KeyStatistics found_smem;
  find_statistics(found_smem, first_keys);
  if (tile > 0) return quantize_keys(packed.k, keys, found_smem);
  FirstKeys& first = p.firsts[head];
#pragma unroll
  for (int i = 0; i < 8; ++i)
    first.keys.chunks[chunk / 4][first_row / 8][4 * i + chunk % 4] = bytes_of(keys[i]);
  found_smem.store(first.balance);
}
