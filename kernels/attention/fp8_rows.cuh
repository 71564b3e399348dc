// A warpgroup's 64 rows of attention on 8-bit operands, apart from the two GEMMs.
#pragma once

#include "exact_tiles.cuh"
#include "fp8_softmax.cuh"

// In four bits, a sequence's first keys stay exact, as in fp4_tiles.cuh. In eight they need not.
using Fp8Tiling = Tiling<kWideTile, FP8 ? 0 : 64>;
using Block = QueryBlock<Fp8Tiling>;

// The keys lie in the order of `row_of_key`, and V's channels in their own.
struct Fp8Tile {
  KeysValues panels[kPanels];
  TileUnits units;  // times kContainer
};

// Eight values, which count in units times kContainer, as E4M3.
__device__ inline uint2 contain(Vec8<f32> v) {
  if constexpr (!FP8) round_to_mxfp4(v);
  return to_e4m3(v);
}

// A warpgroup's queries in shared memory. The registers have no room even for their scalings.
struct alignas(1024) Fp8Queries {
  QueryPanel panels[kPanels];
  RowScaling scalings[kRows];
};

struct Fp8Rows : Fp8Softmax {
  Fp8Queries& queries_smem;
  RunningUnits units;

  __device__ explicit Fp8Rows(Fp8Queries& queries_smem) : queries_smem(queries_smem) {}

  __device__ static int lane_row() { return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4; }

  __device__ void quantize(const Queries16<2>& queries, const Balance& balance, float scale) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Vec8<f32> row[kDim / 32];
      const RowScaling found = scale_row(row, queries, r, balance, scale, kContainer);
      if (threadIdx.x % 4 == 0) scaling(r) = found;
#pragma unroll
      for (int part = 0; part < kDim / 32; ++part) {
        const int channel = 32 * part % kPanel + threadIdx.x % 4 * 8;
        char* to = queries_smem.panels[32 * part / kPanel].at(lane_row() + 8 * r, channel);
        *reinterpret_cast<uint2*>(to) = contain(row[part]);
      }
    }
  }

  // All that comes between the first GEMM and the exponentials. It gives `add` its last argument.
  __device__ float look_at(TileScores& s, const TileUnits& tile_units, const Block& block, int tile,
                           bool cut) {
    if (cut) hide_before_window(s, block, tile);
#pragma unroll
    for (int r = 0; r < 2; ++r) to_logit[r] = logit_factor(scaling(r).factor, tile_units);
    update_row_max(s);
    return units.advance(tile_units);
  }

  __device__ void hand_over(ExactPass<1, 128>& exact) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto sum_of = [&](int n, int j) { return out[4 * n + 2 * r + j]; };
      exact.take_over(r, sum_of, row_sum[r], row_max[r], kLog448, scaling(r), units);
    }
  }

 private:
  __device__ RowScaling& scaling(int r) const { return queries_smem.scalings[lane_row() + 8 * r]; }

  __device__ static void hide_before_window(TileScores& s, const Block& block, int tile) {
    const int own_key = Fp8Tiling::first_key(block.mask, tile) + threadIdx.x % 4 * 4;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int from = block.mask.first_seen(block.first_query + lane_row() + 8 * r) - own_key;
#pragma unroll
      for (int i = 0; i < kWideTile / 4; ++i) {
        if (i / 4 * 16 + i % 4 < from)
          score_of(s, r, i / 4, i % 4) = __uint_as_float(kMinusInfinity);
      }
    }
  }
};
