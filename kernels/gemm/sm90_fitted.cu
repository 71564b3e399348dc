// The Hopper GEMM with a tile that is cut to fit M. wgmma's own M is always 64, but its N can be
// any multiple of 8. So this computes C transposed: B takes the place of wgmma's A, and A that of
// its B.
#ifndef BLOCK_M
#define BLOCK_M 136  // rows of A: any multiple of 8, or of 64 if A is M-major
#define BLOCK_N 256  // rows of B: 64 for each warpgroup
#define STAGES 4
#define CLUSTER 2  // thread blocks, one below the other, that share their tile of B
#endif
#include "pdl.cuh"
#include "sm90_any_layout.cuh"
#include "transposer.cuh"

WGMMA_OF_WIDTH(BLOCK_M)

constexpr int kWarps = BLOCK_N / 16;  // that multiply

struct Fitted : Chosen {
  static constexpr int kBlockM = BLOCK_M, kBlockN = BLOCK_N, kCluster = CLUSTER;
  static constexpr int kRasterGroup = 16 / CLUSTER, kBuffers = 0;
  static constexpr bool kPersistent = true;
};
static_assert(!MN_MAJOR_A || BLOCK_M % 64 == 0, "an M-major tile is made of whole panels");
using Stage = AnyTiles<Fitted>;
using Stages = Pipeline<Stage, STAGES>;

struct Memory {
  Stages pipeline;
  Transposer<Out> transposers[kWarps / 4];
};

// TMA is slow to fill rows past an edge with zeros, and the slowest tile sets the time. So a last
// tile moves back inside, and writes some of its neighbor's values again, with the same bits.
__device__ int2 inside(const Operands& p, int2 corner) {
  if (!MN_MAJOR_A && !SPLIT_K) corner.x = max(min(corner.x, p.m - BLOCK_M), 0);
  if (!MN_MAJOR_B) corner.y = max(min(corner.y, p.n - BLOCK_N), 0);
  return corner;
}

__device__ void produce(const Operands& p, const Schedule<Fitted>& schedule, Stages& pipeline) {
  Stages::PipelineState at;
#pragma unroll 1
  for (int tile = schedule.first(); tile < schedule.tiles(); tile = schedule.after(tile)) {
    const int2 corner = inside(p, schedule.corner(tile));
#pragma unroll 1
    for (int k = 0; k < p.depth; ++k, at.advance()) {
      pipeline.wait_until_empty(at);
      pipeline.stages[at.stage].load(p, corner, k, pipeline.full[at.stage]);
    }
  }
}

__device__ void consume(const Operands& p, const Schedule<Fitted>& schedule, Memory& smem,
                        int warp) {
  Stages& pipeline = smem.pipeline;
  const auto release = [&](uint32_t stage) {
    const uint32_t lane = threadIdx.x % 32;
    if (lane >= CLUSTER) return;
    CLUSTER > 1 ? pipeline.empty[stage].arrive_at(lane) : pipeline.empty[stage].arrive();
  };
  Stages::PipelineState at;
  float acc[BLOCK_M / 2];
#pragma unroll 1
  for (int tile = schedule.first(); tile < schedule.tiles(); tile = schedule.after(tile)) {
    __builtin_assume(p.depth > 0);  // or the compiler may wait after each wgmma
    uint32_t last = 0;
#pragma unroll 1
    for (int k = 0; k < p.depth; ++k, last = at.stage, at.advance()) {
      pipeline.wait_until_full(at);
      Stage& stage = pipeline.stages[at.stage];
      const uint64_t a = Stage::A::descriptor(stage.a, 0);
      const uint64_t b = Stage::B::descriptor(stage.b, warp / 4 * 64);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        wgmma(In{}, Columns<BLOCK_M>{}, Transposed<MN_MAJOR_B, MN_MAJOR_A>{}, acc,
              b + Stage::B::kAdvance * step, a + Stage::A::kAdvance * step, k || step);
      }
      wgmma_commit(), wgmma_wait<1>();
      if (k > 0) release(last);
    }
    const int2 corner = inside(p, schedule.corner(tile));
    const int row = corner.x, column = corner.y + warp / 4 * 64;
    wgmma_wait<0>(), pin(acc);
    release(last);
    smem.transposers[warp / 4].store<BLOCK_M>(
        p.m - row, p.n - column, p.n, [&](int i) { return acc[i]; },
        [&](int r) { return p.c_gmem + int64_t(row + r) * p.n + column; });
  }
}

template <class>
struct FittedGemm {
  static constexpr int kThreads = 32 * kWarps + 32;  // and the producer
  using Shared = Memory;

  __device__ static void run(const Operands& p) {
    Memory& smem = dynamic_shared<Memory>();
    const int warp = warp_index();
    const Schedule<Fitted> schedule(p);
    if (threadIdx.x == 0) smem.pipeline.init(kWarps * CLUSTER);
    CLUSTER > 1 ? sync_cluster() : __syncthreads();
    pdl_wait_and_launch_dependents();
    if (warp < kWarps) {
      consume(p, schedule, smem, warp);
    } else if (elected()) {
      produce(p, schedule, smem.pipeline);
    }
    __syncwarp();
    if constexpr (CLUSTER > 1) sync_cluster();  // none may leave while another can still signal it
  }
};

HOPPER_GEMM(hopper_fitted_gemm, FittedGemm, Fitted)
