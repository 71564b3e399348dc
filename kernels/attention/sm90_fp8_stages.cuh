// How tiles reach sm90_fp8_attention.cu: the quantized ones from the pre-pass, by TMA, and then
// those in 16 bits from the caller's tensors. Both kinds go through the same stages.
#pragma once

#include "fp8_rows.cuh"
#include "sm90_blocks.cuh"

#ifndef GROUPS
#define GROUPS (DIM == 256 ? 2 : 3)  // at 256 channels, the registers and shared memory hold less
#endif
constexpr int kGroups = GROUPS;  // warpgroups that multiply
constexpr int kStages = kDim == 256 ? 2 : 4;
using Role = Roles<kGroups>;

struct alignas(1024) KeyStage {
  union {
    decltype(KeysValues::k) panels[kPanels];
    Rows16 exact;
  };
  TileUnits units;

  __device__ void load(const Fp8Tile& tile, Barrier& full) {
    full.arrive_expecting(sizeof(panels) + sizeof(units));
    for (int n = 0; n < kPanels; ++n) {
      load_bytes(panels + n, &tile.panels[n].k, sizeof(*panels), full);
    }
    load_bytes(&units, &tile.units, sizeof(units), full);
  }
};

union alignas(1024) ValueStage {
  decltype(KeysValues::v) panels[kPanels];
  Rows16 exact;

  __device__ void load(const Fp8Tile& tile, Barrier& full) {
    full.arrive_expecting(sizeof(panels));
    for (int n = 0; n < kPanels; ++n) {
      load_bytes(panels + n, &tile.panels[n].v, sizeof(*panels), full);
    }
  }
};

using KeyStages = Pipeline<KeyStage, kStages>;
using ValueStages = Pipeline<ValueStage, kStages>;

// The tiles that any of a thread block's warpgroups takes. Its earliest queries have the fewest
// quantized tiles, so their exact ones include everybody's.
struct Needs {
  Block earliest;
  int first_tile, end_tile, end_key;

  __device__ Needs(const Block& earliest, const Block& latest)
      : earliest(earliest),
        first_tile(earliest.first_tile()),
        end_tile(latest.end_tile()),
        end_key(latest.mask.end_of_seen(latest.last_query)) {}

  __device__ int first_exact() const { return earliest.first_exact(); }
  __device__ int exact_after(int key) const { return earliest.exact_from(key + kKeys); }
};

// A warp has to wait for its copies of an exact tile. So each pipeline has two warps, which fill
// every second stage.
template <class Stages>
__device__ void produce(const Quantized& p, Stages& pipeline, const Tensor& x, int kv_head,
                        const Needs& needs, int own_stages) {
  const Fp8Tile* tiles = static_cast<Fp8Tile*>(p.tiles) + int64_t(kv_head) * p.tile_count;
  typename Stages::PipelineState at;
  pdl_wait_and_launch_dependents();
#pragma unroll 1
  for (int tile = needs.first_tile; tile < needs.end_tile; ++tile, at.advance()) {
    if (at.stage % 2 != own_stages) continue;
    pipeline.wait_until_empty(at);
    if (elected()) pipeline.stages[at.stage].load(tiles[tile], pipeline.full[at.stage]);
  }
#pragma unroll 1
  for (int key = needs.first_exact(); key < needs.end_key;
       key = needs.exact_after(key), at.advance()) {
    if (at.stage % 2 != own_stages) continue;
    pipeline.wait_until_empty(at);
    pipeline.stages[at.stage].exact.template fetch<32>(x, kv_head, key, needs.end_key, p.dim);
    cp_async_wait_all(), fence_for_async(), __syncwarp();
    if (elected()) pipeline.full[at.stage].arrive();
  }
}
