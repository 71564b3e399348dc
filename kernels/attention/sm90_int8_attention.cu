// int8_attention.cu on wgmma. Producer warps fetch the tiles, and each warpgroup has 64 queries.
// It takes one tile's softmax while the tensor cores multiply the tile before by its values.
#define WGMMA 1
#include "int8_queries.cuh"
#include "ping_pong.cuh"
#include "sm90_blocks.cuh"

// Warpgroups that multiply: as many as the registers hold.
constexpr int kGroups = kDim == 256 ? 2 : kDim == 128 ? 3 : 4, kStages = kDim == 256 ? 2 : 6;
constexpr bool kTakesTurns = kGroups == 3;  // at starting their GEMMs; four did better without
using Role = Roles<kGroups>;
using Scores = WarpScores<1>;
using ForEachRow = float[2];
using Sums = int[kKeys / 2];
using Probabilities = uint32_t[kKeys / 16][4];

struct alignas(1024) KeyStage : Int8Keys {};
using KeyStages = Pipeline<KeyStage, kStages>;
using ValueStages = Pipeline<Rows16, kStages>;

struct Shared {
  union {
    Int8Rows queries;
    Rows16 output;
  } groups[kGroups];
  KeyStages keys;
  alignas(1024) ValueStages values;
  FirstKeys first;
  Barrier has_first, ping_pong_barriers[4 * kGroups];
};
static_assert(sizeof(Shared) <= 227 * 1024);

// The tiles in which some query of a run sees a key, counted from the sequence's first.
struct SeenTiles {
  int first = 0, end = 0;

  __device__ SeenTiles(const SequenceMask& mask, int first_query, int end_of_queries) {
    const int from = mask.first_seen(first_query), to = mask.end_of_seen(end_of_queries - 1);
    if (first_query >= end_of_queries || from >= to) return;
    first = (from - mask.start) / kKeys, end = (to - mask.start + kKeys - 1) / kKeys;
  }
};

__device__ void start_first_gemm(Sums& sums, const Int8Rows& q_smem, const Int8Keys& k_smem) {
  wgmma_fence();
#pragma unroll
  for (int channel = 0; channel < kDim; channel += 32) {
    wgmma(s8{}, Columns<kKeys>{}, sums, q_smem.descriptor(channel),
          k_smem.codes.descriptor(channel), channel > 0);
  }
  wgmma_commit();
}

__device__ void find_scores(Scores& s, Sums& sums, const Int8Keys& k_smem) {
  pin(sums);
#pragma unroll
  for (int sixteen = 0; sixteen < kKeys / 16; ++sixteen) {
    const float4 four = k_smem.scales[sixteen][threadIdx.x % 4];
    const float scales[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      s[0][2 * sixteen + i / 4][i % 4] = float(sums[8 * sixteen + i]) * scales[i / 4 * 2 + i % 2];
    }
  }
}

// One warpgroup's way through the pipelines. Between two tiles, `p` has yet to meet its values.
struct Consumer {
  Reader<KeyStages> keys;
  Reader<ValueStages> values;
  PingPongBarrier<kGroups> turns;
  Softmax16<1> softmax;
  Probabilities p;

  // Until the second GEMM has ended, neither its sums nor `p` may be written.
  template <class Hide>
  __device__ void take(const Int8Rows& q_smem, const ForEachRow& to_logit, Hide hide_unseen) {
    const Int8Keys& k = keys.next();
    Sums sums;
    if (kTakesTurns) turns.wait();
    start_first_gemm(sums, q_smem, k);
    start_second_gemm(softmax.out[0], p, values.stage());
    if (kTakesTurns) turns.pass();
    wgmma_wait<1>();
    Scores s;
    find_scores(s, sums, k);
    hide_unseen(s);

    ForEachRow factors;
    bool rescales = false;
    softmax.raise_maxima(s, to_logit, [&](int r, float by) { factors[r] = by, rescales = true; });
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      softmax.exponentiate(&s[0][i / 2][i % 2 * 2], &s[0][i / 2][i % 2 * 2], to_logit, i % 2);
    }
    pin(s[0]);
    keys.release();

    // This wait is a loop, which keeps the assembler from moving the next above the exponentials.
    values.wait_for_the_stage_after();
    wgmma_wait<0>(), pin(softmax.out[0]), pin(p);
    values.release();
    if (rescales) softmax.rescale(0, factors[0]), softmax.rescale(1, factors[1]);
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      p[i / 4][i % 4] = pack(Element{}, s[0][i / 2][i % 2 * 2], s[0][i / 2][i % 2 * 2 + 1]);
    }
    pin(p), pin(softmax.out[0]);
  }

  __device__ void finish() {
    start_second_gemm(softmax.out[0], p, values.stage());
    wgmma_wait<0>(), pin(softmax.out[0]);
    values.release();
  }
};

// A warpgroup goes through all of its block's tiles, and only releases those that it does not see.
__device__ void consume(const Int8Problem& p, Shared& smem, const SequenceMask& mask, int head,
                        int group, int first_query, int end_of_queries, SeenTiles of_block) {
  const int lane_row = threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4;
  const int row = first_query + lane_row;
  const SeenTiles seen(mask, first_query, end_of_queries);
  const int whole_from = mask.first_seen(end_of_queries - 1),
            whole_to = mask.end_of_seen(first_query);
  int tile = of_block.first;
  const auto hide_unseen = [&](Scores& s) {
    const int key = mask.start + tile * kKeys;
    if (key < whole_from || key + kKeys > whole_to) hide(s, mask, row, key);
  };
  Consumer consumer = {{smem.keys}, {smem.values}, {smem.ping_pong_barriers, warp_index()}};
  const auto skip_to = [&](int end) {
#pragma unroll 1
    for (; tile < end; ++tile) {
      if (tile > 0) consumer.keys.skip();  // the first tile has no codes
      consumer.values.skip();
      if (kTakesTurns) consumer.turns.skip();
    }
  };

  if (seen.end > 0) {
    Int8Rows& queries = smem.groups[group].queries;
    const Int8Queries<1> own(p, head, row);
    const float scale = fabsf(p.scale);
    const auto put = [&](int i, int part, uint2 codes) {
      queries.put(lane_row + 8 * i, 32 * part + threadIdx.x % 4 * 8, codes);
    };
    ForEachRow to_logit, lost;
    Scores s = {};
    smem.has_first.wait(0);
    if (seen.end > 1) own.quantize(put, smem.first, to_logit, lost);
    if (seen.first == 0) {
      own.find_first_scores(s, smem.first);
      hide_unseen(s);
      find_probabilities(consumer.p, consumer.softmax, s, {scale, scale});
    }
    if (seen.end > 1) {
      leave_first_tile(consumer.softmax, to_logit, lost, scale, mask, row);
      fence_for_async();
      sync_threads(1 + group, 128);  // the warpgroup's queries are in place
    }
    if (seen.first > 0) {
      skip_to(seen.first);
      const Int8Keys& k = consumer.keys.next();
      Sums sums;
      start_first_gemm(sums, queries, k);
      wgmma_wait<0>();
      find_scores(s, sums, k);
      hide_unseen(s);
      find_probabilities(consumer.p, consumer.softmax, s, to_logit);
      consumer.keys.release();
    }
    pin(consumer.p), pin(consumer.softmax.out[0]);
    consumer.values.next();
    if (kTakesTurns) consumer.turns.skip();
#pragma unroll 1
    for (++tile; tile < seen.end; ++tile) consumer.take(queries, to_logit, hide_unseen);
    consumer.finish();
  }
  skip_to(of_block.end);
  if (first_query < end_of_queries) {
    sync_threads(1 + group, 128);  // all have finished with the queries
    uint32_t* out = p.out + int64_t(head) * p.mask.queries * (p.dim / 2);
    store_rows(out, consumer.softmax, smem.groups[group].output, mask, first_query, p.mask.queries,
               p.dim);
  }
}

// A thread block can do nothing until its queries have come. So the block that starts a wave
// earlier asks L2 for them. A warp does that for one warpgroup.
__device__ void prefetch_queries(const Int8Problem& p, uint32_t block, int warpgroup) {
  if (block >= gridDim.x || !p.q.aligned) return;
  const Assignment<kGroups> assigned(p, block);
  const Element* head = p.q.head(assigned.head(warpgroup));
#pragma unroll
  for (int i = 0; i < kDim / 32; ++i) {
    const int row = assigned.first_query(warpgroup) + threadIdx.x % 32 + i % 2 * 32;
    const int channel = i / 2 * 64;
    if (row < p.q.rows && channel < p.dim) prefetch_to_l2(head + row * p.q.row_stride + channel);
  }
}

// `part` is the place of a stage's bytes in the first tile.
template <class Stages, class Part>
__device__ void produce(Stages& pipeline, const Part* part, int first, int end) {
  typename Stages::PipelineState at;
#pragma unroll 1
  for (int tile = first; tile < end; ++tile, at.advance()) {
    const char* from = reinterpret_cast<const char*>(part) + tile * sizeof(Int8Tile);
    pipeline.wait_until_empty(at);
    pipeline.full[at.stage].arrive_expecting(sizeof(Part));
    load_bytes(&pipeline.stages[at.stage], from, sizeof(Part), pipeline.full[at.stage]);
  }
}

// Queries, threads and dynamic shared memory, of a thread block.
extern "C" __constant__ int sm90_int8_attention_shape[3] = {64 * kGroups, Role::kThreads,
                                                            sizeof(Shared)};

// `wave` is the number of SMs.
extern "C" __global__ void __launch_bounds__(Role::kThreads, 1)
    sm90_int8_attention(const __grid_constant__ Int8Problem p, int wave) {
  Shared& smem = dynamic_shared<Shared>();
  const int warp = warp_index(), queries = p.mask.queries;
  const int thread = threadIdx.x - 128 * kGroups;  // of the producers
  if (thread == 0) {
    for (Barrier& barrier : smem.ping_pong_barriers) barrier.init(1);
  }
  if (thread == 32) smem.has_first.init(1), smem.keys.init(4 * kGroups);
  if (thread == 64) smem.values.init(4 * kGroups);
  const Assignment<kGroups> assigned(p, blockIdx.x);
  const SequenceMask mask = p.mask.of(assigned.head(0) / p.q.heads);
  const SeenTiles of_block(mask, assigned.first_query(kGroups - 1),
                           min(assigned.first_query(0) + 64, queries));
  __syncthreads();
  if (warp < 4 * kGroups) {
    Role::become_consumer();
    const int group = warp / 4, first_query = assigned.first_query(group);
    const int end = assigned.has_rows(group) ? min(first_query + 64, queries) : first_query;
    consume(p, smem, mask, assigned.head(group), group, first_query, end, of_block);
  } else {
    Role::become_producer();
    pdl_wait_and_launch_dependents();
    if (warp % 4 > 1) {
      if (of_block.end > 0) smem.has_first.wait(0);  // after this block's own first loads
      for (int n = warp % 2; n < kGroups; n += 2) prefetch_queries(p, blockIdx.x + wave, n);
      return;
    }
    if (of_block.end == 0 || !elected()) return;
    const Int8Tile* tiles = p.tiles + int64_t(assigned.kv_head) * ((p.mask.keys - 1) / kKeys + 1);
    if (warp % 2) return produce(smem.values, &tiles->v, of_block.first, of_block.end);
    smem.has_first.arrive_expecting(sizeof(FirstKeys));
    load_bytes(&smem.first, p.firsts + assigned.kv_head, sizeof(FirstKeys), smem.has_first);
    produce(smem.keys, &tiles->k, max(of_block.first, 1), of_block.end);
    smem.has_first.wait(0);  // no copy may be under way when the thread block ends
  }
}
