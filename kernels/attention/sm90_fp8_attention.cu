// Attention on 8-bit operands by wgmma, in which no row depends on a later token. Each warpgroup
// quantizes its own queries, takes its quantized tiles, and ends with those in 16 bits.
#define WGMMA 1
#include "ping_pong.cuh"
#include "sm90_fp8_stages.cuh"

#ifndef TURN
#define TURN 8  // see PingPongBarrier; with 0, the warpgroups take no turns
#endif

// At 256 channels, shared memory has no room for both forms of the queries.
constexpr bool kKeepsQueries = kDim < 256;

struct alignas(1024) Queries {
  Rows16 exact;  // in the end, the output passes through here
  char more[kKeepsQueries ? sizeof(Fp8Queries) : 1];

  __device__ void fetch(const Quantized& p, int head, int first) {
    exact.fetch<128>(p.q, head, first, p.mask.queries, p.dim);
  }
  __device__ Fp8Queries& quantized() {
    return *reinterpret_cast<Fp8Queries*>(kKeepsQueries ? more : exact.panels[0].bytes);
  }
};

struct Shared {
  Queries queries[kGroups];
  KeyStages keys;
  ValueStages values;
  Balance balances[kGroups];
  Barrier ping_pong_barriers[4 * kGroups];
};
static_assert(sizeof(Shared) <= 227 * 1024);

// One warpgroup's way through the pipelines.
struct Consumer {
  Reader<KeyStages> keys;
  Reader<ValueStages> values;
  PingPongBarrier<kGroups> ping_pong;

  __device__ void take(Fp8Rows& rows, const Block& block, int tile, bool cut) {
    const KeyStage& k = keys.next();
    TileScores scores;
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kDim / 32; ++step) {
      const int panel = 32 * step / kPanel, along = 32 * step % kPanel / 16;
      wgmma(e4m3{}, Columns<kWideTile>{}, scores,
            rows.queries_smem.panels[panel].descriptor() + along,
            k.panels[panel].descriptor() + along, step > 0);
    }
    wgmma_commit();
    const TileUnits units = k.units;
    if (kStages > 2) values.next();  // with so many, it has come, and here the look costs no time
    wgmma_wait<0>(), pin(scores);
    keys.release();

    Probabilities probabilities;
    const float to_tile = rows.look_at(scores, units, block, tile, cut);
    if (TURN) ping_pong.take(rows.row_max);
    rows.exponentiate(probabilities, scores);
    pin(probabilities);
    if (TURN) ping_pong.pass_after<TURN>(probabilities);

    const ValueStage& v = kStages > 2 ? values.stage() : values.next();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      TileAccumulators acc;
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kWideTile / 32; ++step) {
        wgmma(e4m3{}, Columns<kPanel + 8>{}, acc, probabilities + 4 * step,
              v.panels[panel].descriptor() + 2 * step, step > 0);
      }
      wgmma_commit(), wgmma_wait<0>(), pin(acc);
      if (panel == kPanels - 1) values.release();
      rows.add(acc, panel, to_tile);
    }
  }

  // The others wait for this warpgroup's turn and its release, also of a tile that is only theirs.
  __device__ void skip() {
    keys.skip(), values.skip();
    if (TURN) ping_pong.skip();
  }

  __device__ void take_exact(ExactPass<1, 128>& exact, const Rows16& q_smem, const Block& block,
                             int key, float scale) {
    const Rows16& k = keys.next().exact;
    WarpScores<1> logits;
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      wgmma(Element{}, Columns<kKeys>{}, logits[0][0],
            q_smem.panels[step / 4].descriptor() + step % 4 * 2,
            k.panels[step / 4].descriptor() + step % 4 * 2, step > 0);
    }
    wgmma_commit(), wgmma_wait<0>(), pin(logits[0]);
    keys.release();
    to_logits(logits, scale);
    if (block.is_cut(key)) hide(logits, block.mask, block.first_query + Fp8Rows::lane_row(), key);
    uint32_t probabilities[kKeys / 16][4];
    find_probabilities(probabilities, exact, logits, {1, 1});
    start_second_gemm(exact.out[0], probabilities, values.next().exact);
    wgmma_wait<0>(), pin(exact.out[0]);
    values.release();
  }
};

__device__ void consume(const Quantized& p, Shared& smem, int warp, const Block& block,
                        bool has_rows, const Needs& needs) {
  const int group = warp / 4;
  Queries& queries = smem.queries[group];
  const auto sync_group = [&] { sync_threads(1 + group, 128); };
  const auto publish = [&] { cp_async_wait_all(), fence_for_async(), sync_group(); };
  Consumer consumer = {{smem.keys}, {smem.values}, {smem.ping_pong_barriers, warp}};
  ExactPass<1, 128> exact;

  int tile = needs.first_tile;
  if (has_rows && block.first_tile() < block.end_tile()) {
    pdl_wait_and_launch_dependents();
    const int own = threadIdx.x % 128;
    if (own < sizeof(Balance) / 16) {
      cp_async(reinterpret_cast<uint4*>(smem.balances + group) + own,
               reinterpret_cast<uint4*>(p.balances + block.kv_head) + own);
    }
    publish();
    Fp8Rows rows(queries.quantized());
    const Queries16<2> wide(
        [&](int r, int n) { return queries.exact.chunk(rows.lane_row() + 8 * r, n); });
    if (!kKeepsQueries) sync_group();
    rows.quantize(wide, smem.balances[group], p.scale);
    publish();
#pragma unroll 1
    for (; tile < block.first_tile(); ++tile) consumer.skip();
    const int end = block.end_tile(), end_of_cut = min(block.end_of_cut_tiles(), end);
#pragma unroll 1
    for (; tile < end_of_cut; ++tile) consumer.take(rows, block, tile, true);
#pragma unroll 1
    for (; tile < end; ++tile) consumer.take(rows, block, tile, false);
    rows.hand_over(exact);
    if (!kKeepsQueries) sync_group(), queries.fetch(p, block.head, block.first_query);
  }
#pragma unroll 1
  for (; tile < needs.end_tile; ++tile) consumer.skip();

  publish();
#pragma unroll 1
  for (int key = needs.first_exact(); key < needs.end_key; key = needs.exact_after(key)) {
    if (has_rows && block.takes_exact(key)) {
      consumer.take_exact(exact, queries.exact, block, key, p.scale);
    } else {
      consumer.keys.skip(), consumer.values.skip();
    }
  }
  if (!has_rows) return;
  sync_group();
  uint32_t* out = p.out + int64_t(block.head) * p.mask.queries * (p.dim / 2);
  store_rows(out, exact, queries.exact, block.mask, block.first_query, p.mask.queries, p.dim);
}

// Queries, threads and dynamic shared memory, of a thread block.
extern "C" __constant__ int sm90_fp8_attention_shape[3] = {kRows * kGroups, Role::kThreads,
                                                           sizeof(Shared)};

extern "C" __global__ void __launch_bounds__(Role::kThreads, 1)
    sm90_fp8_attention(const __grid_constant__ Quantized p) {
  Shared& smem = dynamic_shared<Shared>();
  const int warp = warp_index(), group = warp / 4;
  const Assignment<kGroups> assigned(p, blockIdx.x);
  if (group < kGroups) {
    smem.queries[group].fetch(p, assigned.head(group), assigned.first_query(group));
  }
  const int thread = threadIdx.x - 128 * kGroups;  // of the producers
  if (thread == 0) {
    for (Barrier& barrier : smem.ping_pong_barriers) barrier.init(1);
  }
  if (thread == 32) smem.keys.init(4 * kGroups);
  if (thread == 64) smem.values.init(4 * kGroups);
  const SequenceMask mask = p.mask.of(assigned.kv_head / p.k.heads);
  const auto block_of = [&](int n) {
    return Block(p, mask, assigned.head(n), assigned.kv_head, assigned.first_query(n), kRows);
  };
  const Needs needs(block_of(kGroups - 1), block_of(0));
  __syncthreads();
  if (group < kGroups) {
    Role::become_consumer();
    consume(p, smem, warp, block_of(group), assigned.has_rows(group), needs);
  } else {
    Role::become_producer();
    if (warp % 2) {
      produce(p, smem.values, p.v, assigned.kv_head, needs, warp / 2 % 2);
    } else {
      produce(p, smem.keys, p.k, assigned.kv_head, needs, warp / 2 % 2);
    }
  }
}
