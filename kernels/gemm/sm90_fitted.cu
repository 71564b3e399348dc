// The Hopper GEMM with a tile that is cut to fit M. wgmma's own M is always 64, but its N can be
// any multiple of 8. So this computes C transposed: B takes the place of wgmma's A, and A that of
// its B.
#ifndef BLOCK_M
#define BLOCK_M 136  // rows of A: any multiple of 8, or of 64 if A is M-major
#define BLOCK_N 256  // rows of B: 64 for each warpgroup
#define STAGES 4
#define CLUSTER 2  // thread blocks, one below the other, that share their tile of B
#endif
#define WGMMA_WIDTH BLOCK_M
#include "pdl.cuh"
#include "sm90_any_layout.cuh"
#include "wgmma_any_width.cuh"

constexpr int kWarps = BLOCK_N / 16;  // that multiply

struct Fitted : Chosen {
  static constexpr int kBlockM = BLOCK_M, kBlockN = BLOCK_N, kCluster = CLUSTER;
  static constexpr int kRasterGroup = 16 / CLUSTER, kBuffers = 0;
  static constexpr bool kPersistent = true;
};
static_assert(!MN_MAJOR_A || BLOCK_M % 64 == 0, "an M-major tile is made of whole panels");
using Stage = AnyTiles<Fitted>;
using Stages = Pipeline<Stage, STAGES>;

// A warp has 16 columns of C, and lane 4g + t has columns g and g + 8 of rows 2t and 2t + 1, in
// every eight. Turned over, and after a trade with its neighbor, it has four columns of one row.
template <class T>
__device__ void store_turned(const Operands& p, int row, int column, const float* acc) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  if constexpr (sizeof(T) == 2) {
    if (p.n % 4 == 0) {
      column += t % 2 * 8 + t / 2 * 4;
      T* to = p.c_gmem + int64_t(row + g) * p.n + column;
      const int rows = column < p.n ? p.m - row - g : 0;
#pragma unroll
      for (int i = 0; i < BLOCK_M; i += 8, to += 8ll * p.n) {
        const uint32_t left = transposed(pack(T{}, acc[i / 2], acc[i / 2 + 1]));
        const uint32_t right = transposed(pack(T{}, acc[i / 2 + 2], acc[i / 2 + 3]));
        const uint32_t traded = __shfl_xor_sync(~0u, t % 2 ? left : right, 1);
        const uint2 four = t % 2 ? uint2{traded, right} : uint2{left, traded};
        if (i < rows) *reinterpret_cast<uint2*>(to) = four;
      }
      return;
    }
  }
  T* to = p.c_gmem + int64_t(row + 2 * t) * p.n + column + g;
#pragma unroll
  for (int i = 0; i < BLOCK_M / 2; ++i) {
    const int down = i / 4 * 8 + i % 2, across = i / 2 % 2 * 8;
    if (row + 2 * t + down < p.m && column + g + across < p.n) {
      to[int64_t(down) * p.n + across] = narrowed<T>(acc[i]);
    }
  }
}

__device__ void produce(const Operands& p, const Schedule<Fitted>& schedule, Stages& pipeline) {
  Stages::PipelineState at;
#pragma unroll 1
  for (int tile = schedule.first(); tile < schedule.tiles(); tile = schedule.after(tile)) {
    const int2 corner = schedule.corner(tile);
#pragma unroll 1
    for (int k = 0; k < p.depth; ++k, at.advance()) {
      pipeline.wait_until_empty(at);
      pipeline.stages[at.stage].load(p, corner, k, pipeline.full[at.stage]);
    }
  }
}

__device__ void consume(const Operands& p, const Schedule<Fitted>& schedule, Stages& pipeline,
                        int warp) {
  const auto release = [&](uint32_t stage) {
    const uint32_t lane = threadIdx.x % 32;
    if (lane >= CLUSTER) return;
    CLUSTER > 1 ? pipeline.empty[stage].arrive_at(lane) : pipeline.empty[stage].arrive();
  };
  Stages::PipelineState at;
  float acc[BLOCK_M / 2];
#pragma unroll 1
  for (int tile = schedule.first(); tile < schedule.tiles(); tile = schedule.after(tile)) {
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
        wide_wgmma<MN_MAJOR_B, MN_MAJOR_A>(In{}, acc, b + Stage::B::kAdvance * step,
                                           a + Stage::A::kAdvance * step, k || step);
      }
      wgmma_commit(), wgmma_wait<1>();
      if (k > 0) release(last);
    }
    const auto [row, column] = schedule.corner(tile);
    wgmma_wait<0>(), pin(acc);
    release(last);
    store_turned<Out>(p, row, column + 16 * warp, acc);
  }
}

template <class>
struct FittedGemm {
  static constexpr int kThreads = 32 * kWarps + 32;  // and the producer
  using Shared = Stages;

  __device__ static void run(const Operands& p) {
    Stages& pipeline = dynamic_shared<Stages>();
    const int warp = warp_index();
    const Schedule<Fitted> schedule(p);
    __builtin_assume(p.depth > 0);  // or the compiler may wait after each wgmma
    if (threadIdx.x == 0) pipeline.init(kWarps * CLUSTER);
    CLUSTER > 1 ? sync_cluster() : __syncthreads();
    pdl_wait_and_launch_dependents();
    if (warp < kWarps) {
      consume(p, schedule, pipeline, warp);
    } else if (elected()) {
      produce(p, schedule, pipeline);
    }
    __syncwarp();
    if constexpr (CLUSTER > 1) sync_cluster();  // none may leave while another can still signal it
  }
};

HOPPER_GEMM(hopper_fitted_gemm, FittedGemm, Fitted)
