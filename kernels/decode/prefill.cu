// The layer for many tokens on mma.sync, with a pipeline of cp.async.
#include "prefill.cuh"
#include "staging.cuh"

static_assert(WARPGROUPS == 1, "it has one transposer");
constexpr int kThreads = 32 * kWarps;

// One step of K.
struct Stage {
  uint4 x[kTokens][8];
  uint4 codes[kTiles][32];
  uint32_t scales[kTiles][WarpMma::kScaleWords];

  // Eight lanes read 64 bytes of each of two rows. So odd rows swap their halves.
  __device__ uint4& chunk_of_x(int token, int chunk) { return x[token][chunk ^ token % 2 * 4]; }

  // Past an edge, x is zero.
  __device__ void start_copies(const Prefill& p, const Work& work, int step) {
    const Layer& layer = p.layer;
    const int lane = threadIdx.x % 32;
    const int chunk = threadIdx.x % 8, k = 64 * step + 8 * chunk;
#pragma unroll
    for (int pass = 0; pass < kTokens * 8 / kThreads; ++pass) {
      const int token = pass * kThreads / 8 + threadIdx.x / 8, row = work.first_token + token;
      const Value* from = static_cast<const Value*>(layer.x) + row * layer.x_stride + k;
      cp_async(&chunk_of_x(token, chunk), from, row < layer.m && k < layer.k);
    }
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      const int tile = warps_tile(i);
      const int64_t at = int64_t(work.stored_tile(p, tile)) * layer.steps + step;
      cp_async(&codes[tile][lane], layer.codes + 32 * at + lane);
      const uint32_t* own_scales =
          static_cast<const uint32_t*>(layer.scales) + at * WarpMma::kScaleWords;
      if (4 * lane < WarpMma::kScaleWords) cp_async(&scales[tile][4 * lane], own_scales + 4 * lane);
    }
  }

  __device__ void multiply(float (&acc)[kWarpTiles][kTokens / 8][4]) {
    const int lane = threadIdx.x % 32;
    WarpMma::Inputs inputs[kTokens / 8];
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      const int eight = i % (kTokens / 8), half = i / (kTokens / 8);
      inputs[eight].halves[half] = chunk_of_x(8 * eight + lane / 4, 4 * half + lane % 4);
    }
#pragma unroll
    for (int i = 0; i < kWarpTiles; ++i) {
      const int tile = warps_tile(i);
      const WarpMma::Weights w = {codes[tile][lane],
                                  scales[tile][lane * WarpMma::kScaleWords / 32]};
      WarpMma::add(acc[i], w, inputs);
    }
  }
};

struct Shared {
  Stage stages[kStages];
  Transposer<Stored> transposer;
};

// Tokens and rows of W for a thread block, its threads, and its shared memory.
extern "C" __constant__ int prefill_linear_shape[4] = {kTokens, 16 * kTiles, kThreads,
                                                       sizeof(Shared)};

extern "C" __global__ void __launch_bounds__(kThreads) prefill_linear(const Prefill p) {
  Shared& smem = dynamic_shared<Shared>();
  if (!ROUTED) prefetch(p);
  pdl_wait_and_launch_dependents();
  if (!Work::exists(p, blockIdx.x)) return;
  const Work work(p, blockIdx.x);
  const auto start = [&](int step) {
    if (step < work.steps) {
      smem.stages[step % kStages].start_copies(p, work, work.first_step + step);
    }
    cp_async_commit();
  };
  for (int step = 0; step < kStages - 1; ++step) start(step);
  Epilogue epilogues[kWarpTiles];
#pragma unroll
  for (int i = 0; i < kWarpTiles; ++i) epilogues[i].load(p, work, warps_tile(i));

  float acc[kWarpTiles][kTokens / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    cp_async_wait<kStages - 2>();
    __syncthreads();  // this step has arrived, and all have finished reading the last
    start(step + kStages - 1);
    smem.stages[step % kStages].multiply(acc);
  }

#pragma unroll
  for (int i = 0; i < kWarpTiles; ++i) {
    epilogues[i].store(p, work, warps_tile(i), acc[i][0], smem.transposer);
  }
}
