// The end of attention in four or eight bits: the keys that a block of queries takes in 16 bits,
// straight from the caller's tensors. Those are the sequence's first, and those on the diagonal.
#pragma once

#include "division.cuh"
#include "softmax16.cuh"
#include "units.cuh"

// The sums are in float32, and values in bfloat16 can be as large as that goes. So there, the
// probabilities leave room for their slack, 2^8, and for as many as 2^9 keys.
constexpr int kHeadroom = FLOAT16 ? 0 : 17;

// A row of Q, as the quantized tiles see it.
struct RowScaling {
  float factor;  // with a tile's unit, it takes a score to a logit
  float lost;    // what centering the keys took from each logit
};

// Gives a lane's row i, balanced and in its unit. It takes over the sign of the scale.
template <int kLaneRows>
__device__ RowScaling scale_row(Vec8<f32> (&row)[kDim / 32], const Queries16<kLaneRows>& queries,
                                int i, const Balance& balance, float scale, float container = 1) {
  const auto [amax, product] = queries.balance(row, i, balance);
  const float unit = unit_of(amax_across<4>(amax)) * container;
  const float inverse = copysignf(inverse_of_power(unit), scale);
#pragma unroll
  for (int j = 0; j < kDim / 4; ++j) {
    row[j / 8].words[j % 8] = __float_as_uint(row[j / 8][j % 8] * inverse);
  }
  return {unit * fabsf(scale), quad_sum(product) * scale};
}

// Rounded here, once, so that however large the logits are, the top one keeps a probability.
template <int kRowTiles>
__device__ void to_logits(WarpScores<kRowTiles>& s, float scale) {
#pragma unroll
  for (int i = 0; i < 32 * kRowTiles; ++i) {
    s[i / 32][i / 4 % 8][i % 4] = __fmul_rn(s[i / 32][i / 4 % 8][i % 4], scale);
  }
}

struct ExactTile {
  Keys k;
  Values v;
};

// kThreads threads, from a multiple of kThreads on, take a block of queries.
template <int kRowTiles, int kThreads>
struct ExactPass : Softmax16<kRowTiles, kHeadroom> {
  // Takes over row i from the quantized tiles. Its largest probability there was 2^log2_peak, and
  // `sum_of(n, j)` is the sum for channel 8n + 2 * (lane % 4) + j.
  template <class SumOf>
  __device__ void take_over(int i, SumOf sum_of, float row_sum, float row_max, float log2_peak,
                            const RowScaling& row, const RunningUnits& units) {
    constexpr float kOne = 1.f / (1 << kHeadroom);
    // Rounding to FP4 hides a NaN. This brings it back if Q had one, or a logit overflowed.
    const float spoiled = 0 * row.factor + 0 * row_max;
    const bool sees = row_sum != 0;
    const float inverse = (sees ? 1 / row_sum : 0) + spoiled;
#pragma unroll
    for (int j = 0; j < kDim / 4; ++j) {
      this->out[i / 2][j / 2][i % 2 * 2 + j % 2] =
          sum_of(j / 2, j % 2) * inverse * (units.value * kOne);
    }
    // From here on they count as one key, whose value is their mean. A quad shares its probability.
    if (!sees) return;
    this->row_max[i] = row_max + (__log2f(row_sum) - log2_peak) + row.lost;
    this->row_sum[i] = kOne / 4;
  }

  // Adds the exact tiles, and stores the rows. `sync` is a barrier for the kThreads threads.
  template <class Block, class Sync>
  __device__ void finish(const Quantized& p, const Block& block, ExactTile& smem, Sync sync) {
    const SequenceMask& mask = block.mask;
    const int warp_first_query = block.first_query + thread() / 32 * 16 * kRowTiles;
    const int row = warp_first_query + threadIdx.x % 32 / 4;
    const int to = mask.end_of_seen(block.last_query);
    const Element *k = p.k.head(block.kv_head), *v = p.v.head(block.kv_head);

    int key = block.first_exact();
    if (key < to) fetch_keys(smem.k, p, k, key, to);
#pragma unroll 1
    while (key < to) {
      const bool warp_sees = key < mask.end_of_seen(warp_first_query + 16 * kRowTiles - 1);
      cp_async_wait_all();
      sync();  // K has arrived, and all have finished with the last V
      fetch_values(smem.v, p, v, key, to);
      WarpScores<kRowTiles> logits = {};
      if (warp_sees) find_logits(logits, p, block.head, row, smem.k);
      hide(logits, mask, row, key);

      cp_async_wait_all();
      sync();  // V has arrived, and all have finished with this K
      key = block.exact_from(key + kKeys);
      if (key < to) fetch_keys(smem.k, p, k, key, to);
      float as_they_are[2 * kRowTiles];
      for (float& factor : as_they_are) factor = 1;
      if (warp_sees) this->add_tile(logits, as_they_are, smem.v);
    }
    uint32_t* out = p.out + (int64_t(block.head) * p.mask.queries + row) * (p.dim / 2);
    this->store(out, p.dim, row, p.mask.queries, mask);
  }

 private:
  __device__ static int thread() { return threadIdx.x % kThreads; }

  // `place(row, chunk)` is where eight channels go. Rows from `end` on are zeros.
  template <class Place>
  __device__ static void fetch(Place place, const Tensor& x, const Element* head, int first,
                               int end, int dim) {
    constexpr int kRowsAtOnce = kThreads / kChunks;
    const int own_row = thread() / kChunks, chunk = thread() % kChunks;
    const int rows = 8 * chunk < dim ? end - first : 0;
    if (x.aligned) {
#pragma unroll
      for (int row = 0; row < kKeys; row += kRowsAtOnce) {
        const bool wanted = own_row + row < rows;
        const int64_t offset = wanted ? (first + own_row + row) * x.row_stride + 8 * chunk : 0;
        cp_async(place(own_row + row, chunk), head + offset, wanted);
      }
    } else {
#pragma unroll 1
      for (int row = own_row; row < kKeys; row += kRowsAtOnce) {
        *place(row, chunk) = bytes_of(x.load(head, row < rows ? first + row : x.rows, 8 * chunk));
      }
    }
  }
  __device__ static void fetch_keys(Keys& to, const Quantized& p, const Element* head, int first,
                                    int end) {
    const auto place = [&](uint32_t row, uint32_t chunk) {
      return &to.chunks[chunk / 4][row / 8][row % 8 * 4 + chunk % 4];
    };
    fetch(place, p.k, head, first, end, p.dim);
  }
  __device__ static void fetch_values(Values& to, const Quantized& p, const Element* head,
                                      int first, int end) {
    const auto place = [&](uint32_t row, uint32_t chunk) {
      return &to.chunks[row][chunk ^ row % 8];
    };
    fetch(place, p.v, head, first, end, p.dim);
  }

  // The registers have no room for Q in 16 bits, so it comes again, 32 channels at a time.
  __device__ static void find_logits(WarpScores<kRowTiles>& s, const Quantized& p, int head,
                                     int row, const Keys& keys_smem) {
#pragma unroll 1
    for (int part = 0; part < kDim / 32; ++part) {
      Vec8<Element> q[2 * kRowTiles];
      load_rows<8>(q, p.q, p.q.head(head), row, p.q.rows, 32 * part + threadIdx.x % 4 * 8, p.dim);
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
        const uint4 k = keys_smem.chunks[part][n][threadIdx.x % 32];
#pragma unroll
        for (int m = 0; m < kRowTiles; ++m) {
          const uint32_t *upper = q[2 * m].words, *lower = q[2 * m + 1].words;
          mma(Element{}, s[m][n], {upper[0], lower[0], upper[1], lower[1]}, {k.x, k.y});
          mma(Element{}, s[m][n], {upper[2], lower[2], upper[3], lower[3]}, {k.z, k.w});
        }
      }
    }
    to_logits(s, p.scale);
  }
};
