// Attention on 8-bit operands where there is no wgmma: the same tiles and the same softmax, with
// the GEMMs on mma.sync in float16. It is there for its results, and is not tuned.
#include "fp8_mma.cuh"
#include "fp8_rows.cuh"
#include "pipeline.cuh"

union Shared {
  struct {
    Fp8Queries queries;
    Fp8Tile tile;
  };
  ExactTile exact;
};

__device__ void take_quantized_tiles(ExactPass<1, 128>& exact, const Quantized& p,
                                     const Block& block, Shared& smem) {
  const Fp8Tile* tiles = static_cast<Fp8Tile*>(p.tiles) + int64_t(block.kv_head) * p.tile_count;
  Fp8Rows rows(smem.queries);
  const Queries16<2> queries(p.q, block.head, block.first_query + rows.lane_row(), p.dim);
  rows.quantize(queries, p.balances[block.kv_head], p.scale);
#pragma unroll 1
  for (int tile = block.first_tile(); tile < block.end_tile(); ++tile) {
    fetch(&smem.tile, tiles + tile, sizeof(Fp8Tile));
    cp_async_wait_all();
    __syncthreads();
    TileScores scores = {};
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      uint32_t q[kPanel / 8];  // loaded for each tile, since there is no room to keep it
      load_queries(q, smem.queries.panels[panel]);
      multiply<kPanel / 32>(scores, q, smem.tile.panels[panel].k, panel > 0);
    }
    const bool cut = tile < block.end_of_cut_tiles();
    const float to_tile = rows.look_at(scores, smem.tile.units, block, tile, cut);
    Probabilities probabilities;
    rows.exponentiate(probabilities, scores);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      TileAccumulators acc;
      multiply<kWideTile / 32>(acc, probabilities, smem.tile.panels[panel].v);
      rows.add(acc, panel, to_tile);
    }
    __syncthreads();
  }
  rows.hand_over(exact);
  __syncthreads();  // all have read their scalings
}

// Queries, threads and dynamic shared memory, of a thread block.
extern "C" __constant__ int fp8_attention_shape[3] = {kRows, 128, sizeof(Shared)};

extern "C" __global__ void __launch_bounds__(128)
    fp8_attention(const __grid_constant__ Quantized p) {
  Shared& smem = dynamic_shared<Shared>();
  const auto [head, first_query] = find_block(p, kRows);
  const Block block(p, head, first_query, kRows);
  ExactPass<1, 128> exact;
  if (block.first_tile() < block.end_tile()) take_quantized_tiles(exact, p, block, smem);
  exact.finish(p, block, smem.exact, [] { __syncthreads(); });
}
