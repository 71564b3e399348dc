// Before attention in FP4: center and balance K, and quantize it and V, in one pass.
#include "fp4_rounding.cuh"
#include "fp4_tiles.cuh"
#include "tile_operands.cuh"

// The bytes of a tile, its keys, and the keys before the first.
extern "C" __constant__ int fp4_pack_shape[3] = {sizeof(Fp4Tile), Fp4Tiling::kLength,
                                                 Fp4Tiling::kExact};

extern "C" __global__ void __launch_bounds__(kDim) fp4_pack(const __grid_constant__ Quantized p) {
  TileOperands<Fp4Tiling> own;
  if (!own.load(p)) return;
  Fp4Tile& tile = static_cast<Fp4Tile*>(p.tiles)[blockIdx.x];
  if (threadIdx.x == 0) tile.units = own.units;
  const int key_part = own.key_channel() / 64, key_word = own.key_channel() % 64 / 8;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    store_word(tile.packed, kKeyTile * key_part + row_of(own.key_row() + i), key_word,
               own.key(i, own.units.key));
    store_word(tile.packed, kDim + own.value_channel() + i, own.value_row() / 8,
               own.channel(i, own.units.value));
  }
}
