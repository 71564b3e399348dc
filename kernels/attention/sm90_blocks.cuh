// What the kernels on wgmma share: which queries a warpgroup takes, and how rows in 16 bits get
// into shared memory and out of it.
#pragma once

#include "pdl.cuh"
#include "pipeline.cuh"
#include "softmax16.cuh"
#include "swizzle.cuh"
#include "tma.cuh"
#include "wgmma_any_width.cuh"

WGMMA_OF_WIDTH(DIM)

// A warpgroup takes 64 queries of one head. The heads of a group have the same keys, so a thread
// block's warpgroups go through the heads first, and only then on to earlier queries. Under a
// causal mask they then mostly see the same tiles, and none has to wait for the others.
template <int kGroups>
struct Assignment {
  int kv_head, group;
  int latest;  // warpgroup 0's place among all of this group's blocks of queries

  template <class Problem>
  __device__ Assignment(const Problem& p, uint32_t block) : group(p.group) {
    const int count = (p.mask.queries + 63) / 64 * group, blocks = (count + kGroups - 1) / kGroups;
    const auto [head, from_last] = longest_first(block, p.heads / group, blocks);
    kv_head = head, latest = count - 1 - kGroups * from_last;
  }
  __device__ bool has_rows(int warpgroup) const { return warpgroup <= latest; }
  __device__ int head(int warpgroup) const { return kv_head * group + place(warpgroup) % group; }
  __device__ int first_query(int warpgroup) const { return place(warpgroup) / group * 64; }

 private:
  __device__ uint32_t place(int warpgroup) const { return max(latest - warpgroup, 0); }
};

// The producers give most of their registers to the warpgroups that multiply.
template <int kGroups>
struct Roles {
  static constexpr int kThreads = 128 * kGroups + 128;
  static constexpr int kAtStart = 65536 / kThreads / 8 * 8;
  static constexpr int kOfProducer = kGroups < 3 ? 40 : 32;

  __device__ static void become_consumer() {
    warpgroup_reg_alloc<kAtStart + (kAtStart - kOfProducer) / kGroups / 8 * 8>();
  }
  __device__ static void become_producer() { warpgroup_reg_dealloc<kOfProducer>(); }
};

// 64 queries, keys or values in 16 bits, in panels of 64 channels.
struct Rows16 {
  Swizzled<64, 128> panels[kDim / 64];

  __device__ uint4& chunk(uint32_t row, uint32_t n) {
    return *reinterpret_cast<uint4*>(panels[n / 8].at(row, n % 8 * 16));
  }

  // kThreads threads start to copy the rows from `first` on. Those from `end` on are zeros.
  template <int kThreads>
  __device__ void fetch(const Tensor& x, int head, int first, int end, int dim) {
    constexpr int kRowsAtOnce = kThreads / kChunks, kUnrolled = kThreads == 32 ? 8 : 64;
    const int own_row = threadIdx.x % kThreads / kChunks, own = threadIdx.x % kChunks;
    const int rows = 8 * own < dim ? end - first : 0;
    const Element* from = x.head(head);
    if (!x.aligned) {
#pragma unroll 1
      for (int row = own_row; row < 64; row += kRowsAtOnce) {
        chunk(row, own) = bytes_of(x.load(from, row < rows ? first + row : x.rows, 8 * own));
      }
      return;
    }
    from += (first + own_row) * x.row_stride + 8 * own;
#pragma unroll 1
    for (int done = 0; done < 64; done += kUnrolled) {
#pragma unroll
      for (int row = 0; row < kUnrolled; row += kRowsAtOnce) {
        cp_async(&chunk(own_row + row, own) + 8 * done, from, done + own_row + row < rows);
        from += kRowsAtOnce * x.row_stride;
      }
    }
  }
};

// K and V each have a pipeline, so that a stage of K is free again before its V has been used.
// This is a consumer's place in one.
template <class Stages>
struct Reader {
  Stages& pipeline;
  typename Stages::PipelineState at = {};

  __device__ auto& stage() { return pipeline.stages[at.stage]; }
  __device__ auto& next() {
    pipeline.wait_until_full(at);
    return stage();
  }
  __device__ void wait_for_the_stage_after() {
    auto after = at;
    after.advance();
    pipeline.wait_until_full(after);
  }
  __device__ void release() {
    __syncwarp();
    if (elected()) pipeline.empty[at.stage].arrive();
    at.advance();
  }
  __device__ void skip() { next(), release(); }
};

// Starts to add P times V. V lies as the caller has it, a key to a line, so it is N-major: see
// gemm/sm90_any_layout.cuh.
__device__ inline void start_second_gemm(float (&out)[kDim / 8][4],
                                         const uint32_t (&p)[kKeys / 16][4], const Rows16& v_smem) {
  constexpr uint64_t kToNextPanel = sizeof(v_smem.panels[0]) / 16, kSixteenKeys = 16 * 128 / 16;
  const uint64_t v = v_smem.panels[0].descriptor() | kToNextPanel << 16;
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
    wgmma(Element{}, Columns<kDim>{}, Transposed<false, true>{}, out[0], p[step],
          v + kSixteenKeys * step, true);
  }
  wgmma_commit();
}

template <class T, int kCount>
__device__ void pin(T (&fours)[kCount][4]) {
#pragma unroll
  for (auto& four : fours) pin(four);
}

template <class Softmax>
__device__ void find_probabilities(uint32_t (&p)[kKeys / 16][4], Softmax& softmax,
                                   const WarpScores<1>& s, const float (&to_logit)[2]) {
  softmax.raise_maxima(s, to_logit);
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) softmax.exponentiate(p[step], s, to_logit, 0, step);
  pin(p);
}

// A warp's 16 rows go through its part of `staging_smem`, so that a lane stores 16 bytes at a time.
// `out` is the head's first row. A row that sees no key gives zeros.
template <class Softmax>
__device__ void store_rows(uint32_t* out, const Softmax& softmax, Rows16& staging_smem,
                           const SequenceMask& mask, int first_query, int queries, int dim) {
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x % 128 / 32 * 16;
  float inverses[2];
  bool sees[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int query = first_query + warp_row + lane / 4 + 8 * r;
    inverses[r] = 1 / quad_sum(softmax.row_sum[r]);
    sees[r] = mask.first_seen(query) < mask.end_of_seen(query);
  }
#pragma unroll
  for (int n = 0; n < kDim / 8; n += 2) {
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float *pair = &softmax.out[0][n + i / 2][i % 2 * 2], inverse = inverses[i % 2];
      words[i] = sees[i % 2] ? pack_finite(Element{}, pair[0] * inverse, pair[1] * inverse) : 0;
    }
    stmatrix(&staging_smem.chunk(warp_row + lane % 16, n + lane / 16), words);
  }
  __syncwarp();
  const int row = warp_row + lane / kChunks, own = lane % kChunks;
  const int rows = 8 * own < dim ? queries - first_query - row : 0;
  uint4* to = reinterpret_cast<uint4*>(out) + int64_t(first_query + row) * (dim / 8) + own;
#pragma unroll
  for (int i = 0; i < 16; i += 32 / kChunks) {
    const uint4 eight = staging_smem.chunk(row + i, own);
    if (i < rows) to[i * (dim / 8)] = eight;
  }
}
