// Attention with Q times K in INT8, and P times V in 16 bits, on mma.sync. It is flash.cuh's last
// rung, but that it quantizes its own queries, and takes its keys from int8_prepass.cu.
#include "int8_queries.cuh"

constexpr int kRowTiles = kDim == 256 ? 1 : 2;  // of 16 rows, for each warp
constexpr int kLaneRows = 2 * kRowTiles, kThreads = 128, kQueries = 64 * kRowTiles;
using Scores = WarpScores<kRowTiles>;
using ForEachRow = float[kLaneRows];

struct Shared {
  uint4 q[kRowTiles][kDim / 32][kThreads];  // each thread's own operands
  Int8Tile tile;
};

template <class T>
__device__ void fetch(T& to_smem, const T& from_gmem) {
  constexpr int kCopies = sizeof(T) / 16;
#pragma unroll
  for (int first = 0; first < kCopies; first += kThreads) {
    if (first + kThreads <= kCopies || first + threadIdx.x < kCopies) {
      cp_async(reinterpret_cast<uint4*>(&to_smem) + threadIdx.x + first,
               reinterpret_cast<const uint4*>(&from_gmem) + threadIdx.x + first);
    }
  }
}

// Each integer sum starts from the bits of kWhole. Read as a float, it then is kWhole plus the sum.
// So one FFMA converts it and applies the key's scale. kWhole times the scale is exact, since the
// scale's last bits are zeros.
__device__ void find_scores(Scores& s, const Shared& smem) {
  int sums[kRowTiles][kKeys / 8][4];
#pragma unroll
  for (int i = 0; i < 32 * kRowTiles; ++i) sums[i / 32][i / 4 % 8][i % 4] = __float_as_int(kWhole);
#pragma unroll
  for (int part = 0; part < kDim / 64; ++part) {
    uint4 q[kRowTiles][2];
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      q[i / 2][i % 2] = load_again(&smem.q[i / 2][2 * part + i % 2][threadIdx.x]);
    }
#pragma unroll
    for (int n = 0; n < kKeys / 8; ++n) {
      const uint4 k = smem.tile.k.codes[part][n][threadIdx.x % 32];
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) {
        mma(s8{}, sums[m][n], {q[m][0].x, q[m][0].y, q[m][0].z, q[m][0].w}, {k.x, k.y});
        mma(s8{}, sums[m][n], {q[m][1].x, q[m][1].y, q[m][1].z, q[m][1].w}, {k.z, k.w});
      }
    }
  }
#pragma unroll
  for (int sixteen = 0; sixteen < kKeys / 16; ++sixteen) {
    const float4 four = smem.tile.k.scales[sixteen][threadIdx.x % 4];
    const float scales[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 8 * kRowTiles; ++i) {
      const int m = i / 8, n = 2 * sixteen + i / 4 % 2;
      const float scale = scales[n % 2 * 2 + i % 2];
      s[m][n][i % 4] = fmaf(__int_as_float(sums[m][n][i % 4]), scale, -kWhole * scale);
    }
  }
}

// Queries, threads and dynamic shared memory, of a thread block.
extern "C" __constant__ int int8_attention_shape[3] = {kQueries, kThreads, sizeof(Shared)};

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    int8_attention(const __grid_constant__ Int8Problem p) {
  extern __shared__ uint4 dynamic_smem[];
  Shared& smem = *reinterpret_cast<Shared*>(dynamic_smem);

  const int queries = p.mask.queries;
  const auto [head, first_query] = find_block(p, kQueries);
  const int last_query = min(first_query + kQueries, queries) - 1;
  const int row = first_query + threadIdx.x / 32 * 16 * kRowTiles + threadIdx.x % 32 / 4;

  // Some query of the block sees each key from `from` up to `to`, and no other is touched.
  const SequenceMask mask = p.mask.of(head / p.q.heads);
  const int from = mask.first_seen(first_query), to = mask.end_of_seen(last_query);
  const int first_tile = (from - mask.start) / kKeys;
  const bool takes_first_tile = from < to && first_tile == 0;
  int first_key = mask.start + max(first_tile, 1) * kKeys;  // of the next tile in INT8
  const bool takes_more = from < to && first_key < to;

  // Whether some query of the block sees only a part of the tile that starts at this key.
  const int whole_from = mask.first_seen(last_query), whole_to = mask.end_of_seen(first_query);
  const auto is_cut = [&](int key) { return key < whole_from || key + kKeys > whole_to; };

  const int kv_head = head / p.group;
  const Int8Tile* tiles = p.tiles + int64_t(kv_head) * ((p.mask.keys + kKeys - 1) / kKeys);
  const Int8Tile* next = tiles + max(first_tile, 1);
  if (takes_first_tile) fetch(smem.tile.v, tiles->v);
  if (takes_more) fetch(smem.tile.k, next->k);

  const Int8Queries<kRowTiles> own(p, head, row);
  const float scale = fabsf(p.scale);
  ForEachRow to_logit, lost;
  Scores first_scores = {};
  const auto put = [&](int i, int part, uint2 codes) {
    uint32_t* operand = &smem.q[i / 2][part][threadIdx.x].x;
    operand[i % 2] = codes.x, operand[i % 2 + 2] = codes.y;
  };
  if (takes_more) own.quantize(put, p.firsts[kv_head], to_logit, lost);
  if (takes_first_tile) own.find_first_scores(first_scores, p.firsts[kv_head]);

  Softmax16<kRowTiles> softmax;
  if (takes_first_tile) {
    ForEachRow plain;
    for (float& each : plain) each = scale;
    if (is_cut(mask.start)) hide(first_scores, mask, row, mask.start);
    cp_async_wait_all();
    __syncthreads();
    softmax.add_tile(first_scores, plain, smem.tile.v);
  }
  if (takes_more) {
    leave_first_tile(softmax, to_logit, lost, scale, mask, row);
#pragma unroll 1
    do {
      cp_async_wait_all();
      __syncthreads();  // K has arrived, and all have finished with the last V
      fetch(smem.tile.v, next->v);
      Scores s;
      find_scores(s, smem);

      cp_async_wait_all();
      __syncthreads();  // V has arrived, and all have finished with this K
      ++next;
      if (first_key + kKeys < to) fetch(smem.tile.k, next->k);
      if (is_cut(first_key)) hide(s, mask, row, first_key);
      softmax.add_tile(s, to_logit, smem.tile.v);
    } while ((first_key += kKeys) < to);
  }
  uint32_t* out = p.out + (int64_t(head) * queries + row) * (p.dim / 2);
  softmax.store(out, p.dim, row, queries, mask);
}
