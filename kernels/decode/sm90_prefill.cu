// The layer for many tokens on wgmma: a persistent grid, with a producer warp and two or three
// warpgroups that unpack W into the MMA's registers.
#include "pipeline.cuh"
#include "prefill.cuh"
#include "swizzle.cuh"
#include "tma.cuh"
#include "wgmma_any_width.cuh"

WGMMA_OF_WIDTH(TOKENS)

#ifndef X_IN_PLACE
#define X_IN_PLACE 0  // if not, x has been through reorder_k.cu
#endif
constexpr int kThreads = 32 * kWarps + 128;
// What the producer's warpgroup keeps, and what that leaves for each of the others.
constexpr int kProducerRegisters = WARPGROUPS == 2 ? 40 : 32;
constexpr int kConsumerRegisters = WARPGROUPS == 2 ? 232 : 160;

// The codes and the scales are matrices with a row for each tile of W.
struct PrefillMaps {
  TensorMap x, codes, scales;
};

// One step of K. A box is at most 256 bytes wide, so the codes come as two: 16 lanes' each.
struct alignas(1024) Stage {
  Swizzled<kTokens, 128> x;
  uint4 codes[2][kTiles][16];
  uint32_t scales[kTiles][WarpMma::kScaleWords];

  __device__ void load(const PrefillMaps& maps, int token, int tile, int step, Barrier& full) {
    full.arrive_expecting(sizeof(x) + sizeof(codes) + sizeof(scales));
    load_box(&x, maps.x, token, 128 * step, full);
    load_box(codes[0], maps.codes, tile, 512 * step, full);
    load_box(codes[1], maps.codes, tile, 512 * step + 256, full);
    load_box(scales, maps.scales, tile, sizeof(scales[0]) * step, full);
  }
  __device__ WarpMma::Weights weights(int tile, int lane) const {
    return {codes[lane / 16][tile][lane % 16], scales[tile][lane * WarpMma::kScaleWords / 32]};
  }
};
using Stages = Pipeline<Stage, kStages>;

// What a lane needs of one tile's step. If x lies in the caller's order, that is pair t of all four
// lanes' words, for lane t of each four.
struct LaneWeights {
  WarpMma::Weights quad[4];

  __device__ void load(const Stage& stage, int tile) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int t = 0; t < (X_IN_PLACE ? 4 : 1); ++t) {
      quad[t] = stage.weights(tile, X_IN_PLACE ? lane / 4 * 4 + t : lane);
    }
  }
  __device__ Pairs values(int word) const {
    if (X_IN_PLACE) return WarpMma::values_across(quad, word, LanesSlot(threadIdx.x % 4));
    return WarpMma::values_of(quad[0], word);
  }
};

struct Shared {
  Stages pipeline;
  Transposer<Stored> transposers[WARPGROUPS];
};

// Half a step: 32 columns, which are two MMAs for each tile.
__device__ void start_half(float (&acc)[kWarpTiles][kTokens / 2],
                           const LaneWeights (&w)[kWarpTiles], uint64_t x, int half, bool add) {
  uint32_t a[kWarpTiles][2][4];
#pragma unroll
  for (int i = 0; i < kWarpTiles; ++i) {
    const Pairs upper = w[i].values(2 * half), lower = w[i].values(2 * half + 1);
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      a[i][pair / 2][pair % 2 * 2] = upper.pairs[pair];
      a[i][pair / 2][pair % 2 * 2 + 1] = lower.pairs[pair];
    }
    pin(a[i][0]), pin(a[i][1]);  // so that the unpacking stays before the fence
  }
  wgmma_fence();
#pragma unroll
  for (int mma = 0; mma < 2; ++mma) {
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      wgmma(Value{}, Columns<kTokens>{}, Transposed<false, false>{}, acc[i], a[i][mma],
            x + 4 * half + 2 * mma, add || mma);
    }
  }
  wgmma_commit();
}

__device__ void consume(const Prefill& p, Shared& smem, int warp) {
  const auto release = [&](uint32_t stage) {
    if (threadIdx.x % 32 == 0) smem.pipeline.empty[stage].arrive();
  };
  Stages::PipelineState at;
  float acc[kWarpTiles][kTokens / 2];
#pragma unroll 1
  for (int index = blockIdx.x; Work::exists(p, index); index += gridDim.x) {
    const Work work(p, index);
    __builtin_assume(work.steps > 0);  // or the compiler may wait after each wgmma
    Epilogue epilogues[kWarpTiles];
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) epilogues[i].load(p, work, warps_tile(i));
    uint32_t last = 0;
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, last = at.stage, at.advance()) {
      smem.pipeline.wait_until_full(at);
      const Stage& stage = smem.pipeline.stages[at.stage];
      LaneWeights w[kWarpTiles];
#pragma unroll
      for (int i = 0; i < kWarpTiles; ++i) w[i].load(stage, warps_tile(i));
      // One half multiplies while the next is unpacked, into the registers of the half before.
      start_half(acc, w, stage.x.descriptor(), 0, step > 0);
      wgmma_wait<1>();
      if (step > 0) release(last);
      start_half(acc, w, stage.x.descriptor(), 1, true);
      wgmma_wait<1>();
    }
    wgmma_wait<0>();
    release(last);
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      pin(acc[i]);
      epilogues[i].store(p, work, warps_tile(i), acc[i], smem.transposers[warp / 4]);
    }
  }
}

__device__ void produce(const PrefillMaps& maps, const Prefill& p, Stages& pipeline) {
  Stages::PipelineState at;
#pragma unroll 1
  for (int index = blockIdx.x; Work::exists(p, index); index += gridDim.x) {
    const Work work(p, index);
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, at.advance()) {
      pipeline.wait_until_empty(at);
      pipeline.stages[at.stage].load(maps, work.first_token, work.stored_tile(p, 0),
                                     work.first_step + step, pipeline.full[at.stage]);
    }
  }
}

// Tokens and rows of W for a thread block, its threads, and its shared memory.
extern "C" __constant__ int hopper_prefill_linear_shape[4] = {kTokens, 16 * kTiles, kThreads,
                                                              sizeof(Shared)};

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    hopper_prefill_linear(const __grid_constant__ PrefillMaps maps, const Prefill p) {
  Shared& smem = dynamic_shared<Shared>();
  const int warp = warp_index();
  if (!ROUTED && warp < kWarps) prefetch(p);
  if (threadIdx.x == 0) smem.pipeline.init(kWarps);
  __syncthreads();
  pdl_wait_and_launch_dependents();
  if (warp < kWarps) {
    warpgroup_reg_alloc<kConsumerRegisters>();
    consume(p, smem, warp);
  } else {
    warpgroup_reg_dealloc<kProducerRegisters>();
    if (warp == kWarps && elected()) produce(maps, p, smem.pipeline);
  }
}
