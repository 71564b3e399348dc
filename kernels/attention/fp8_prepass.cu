// Before attention on 8-bit operands: center and balance K, and round it and V, in one pass.
#include "fp8_rows.cuh"
#include "pdl.cuh"
#include "tile_operands.cuh"

// The bytes of a tile, its keys, and the keys before the first.
extern "C" __constant__ int fp8_pack_shape[3] = {sizeof(Fp8Tile), Fp8Tiling::kLength,
                                                 Fp8Tiling::kExact};

extern "C" __global__ void __launch_bounds__(2 * kDim, 256 / kDim)
    fp8_pack(const __grid_constant__ Quantized p) {
  pdl_wait_and_launch_dependents();
  TileOperands<Fp8Tiling> own;
  if (!own.load(p)) return;
  Fp8Tile& tile = static_cast<Fp8Tile*>(p.tiles)[blockIdx.x];
  const TileUnits units = {own.units.key * kContainer, own.units.value * kContainer};
  if (threadIdx.x == 0) tile.units = units;
  auto& k = tile.panels[own.key_channel() / kPanel].k;
  auto& v = tile.panels[own.value_channel() / kPanel].v;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    char* key = k.at(row_of_key(own.key_row() + i), own.key_channel() % kPanel);
    char* channel = v.at(own.value_channel() % kPanel + i, own.value_row());
    *reinterpret_cast<uint2*>(key) = contain(own.key(i, units.key));
    *reinterpret_cast<uint2*>(channel) = contain(own.channel(i, units.value));
  }
  if (threadIdx.x < 8 * kWideTile / 16) {
    for (KeysValues& panel : tile.panels) {
      uint4* ones = reinterpret_cast<uint4*>(panel.v.at(kPanel, 0));
      ones[threadIdx.x] = {kFourOnes, kFourOnes, kFourOnes, kFourOnes};
    }
  }
}
