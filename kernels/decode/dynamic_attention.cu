// Attention over the default cache. The loop is that of attend.cuh. The scales never touch a code:
// the balance goes into the query, and a token's scales into its score and its probability.
#include "dynamic_schedule.cuh"
#include "dynamic_shares.cuh"

// Tiles that a warp has in flight, and thread blocks on an SM: what the registers allow.
// A query in float16 takes twice as many as one in bfloat16.
constexpr bool kCrowded = DIM == 128 && !FP8 && kIsHalf<Value>;
constexpr int kInFlight = FP8 && DIM > 64 ? 1 : 2;
constexpr int kBlocksOnSm = kCrowded ? 3 : DIM == 256 ? 2 : 4;
extern "C" __constant__ int dynamic_attend_shape[2] = {32 * kAttendWarps, kBlocksOnSm};
static_assert(kAttendWarps == (kFirst + kRing) / 16, "a warp takes one of the 16-bit tiles");

// The up to eight rows of a thread block. A row is one query token of one query head.
struct Rows {
  int sequence, head, first, count;  // `first` counts within the head's group

  __device__ int row(int column) const { return first + min(column, count - 1); }
};

constexpr int kTerms = Attention::kTerms;

// The rows' queries as the MMA's B. The thread block makes them once, and each warp reads them.
struct Queries {
  static constexpr int kQuads = DIM / 32;  // of four words, that a lane has
  uint4 quads[2][kTerms][kQuads][32];      // as they are for the 16-bit tiles, and then balanced
  float dots[kQuads][8];                   // parts of each row's product with the center

  __device__ void make(const DynamicStep& step, const Rows& rows) {
    const int lane = threadIdx.x % 32, row = rows.row(lane / 4);
    const int query_head = rows.head * step.group + row / step.queries;
    const Head& head = step.cache.state(rows.sequence, rows.head);
#pragma unroll
    for (int quad = threadIdx.x / 32; quad < kQuads; quad += kAttendWarps) {
      const int channel = lane % 4 * (DIM / 4) + 8 * quad;
      const uint2 balance = *reinterpret_cast<const uint2*>(head.balance + channel);
      float q[2][8], dot = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        q[0][j] = step.query.at(rows.sequence, query_head, row % step.queries, channel + j);
        q[1][j] = q[0][j] * power_of_two((j < 4 ? balance.x : balance.y) >> j % 4 * 8 & 0xff);
        dot += q[1][j] * head.center[channel + j];
      }
#pragma unroll
      for (int n = 0; n < 2 * kTerms; ++n) {
        const auto word = [&](int j) { return term_of(q[n % 2][j], q[n % 2][j + 1], n / 2); };
        quads[n % 2][n / 2][quad][lane] = {word(0), word(2), word(4), word(6)};
      }
      dot += __shfl_xor_sync(0xffffffff, dot, 1);
      dot += __shfl_xor_sync(0xffffffff, dot, 2);
      if (lane % 4 == 0) dots[quad][lane / 4] = dot;
    }
  }
};

struct DynamicAttention : Softmax {
  uint32_t query[kTerms][DIM / 8];
  float factor, centers[2];  // the scores of the center itself, for columns 2t and 2t + 1

  __device__ void load_query(const DynamicStep& step, const Queries& queries_smem, bool balanced) {
    factor = step.factor, centers[0] = centers[1] = 0;
#pragma unroll
    for (int quad = 0; quad < Queries::kQuads; ++quad) {
#pragma unroll
      for (int term = 0; term < kTerms; ++term) {
        const uint4 words = queries_smem.quads[balanced][term][quad][threadIdx.x % 32];
#pragma unroll
        for (int w = 0; w < 4; ++w) query[term][4 * quad + w] = word_of(words, w);
      }
#pragma unroll
      for (int h = 0; h < 2 && balanced; ++h) {
        centers[h] += queries_smem.dots[quad][threadIdx.x % 4 * 2 + h];
      }
    }
    centers[0] *= factor, centers[1] *= factor;
  }

  // `sees(r, h)` says whether column 2t + h sees token g + 8r. A token that it does not see may
  // have any score, but its value is always finite.
  template <class Codes, class Sees>
  __device__ void add_tile(const ScaledShare<Codes>& share, Sees sees) {
    constexpr int kCodeTerms = Operands<Codes>::kTerms;
    float scores[4] = {};
#pragma unroll
    for (int n = 0; n < Tile::kWords * kCodeTerms; ++n) {
      const int i = n / kCodeTerms, term = n % kCodeTerms;
      const Pairs upper = share.codes.key(0, i, term), lower = share.codes.key(1, i, term);
#pragma unroll
      for (int m = 0; m < 2 * kTerms; ++m) {
        const int p = m % 2 * 2;
        mma(bf16{}, scores,
            {upper.pairs[p], lower.pairs[p], upper.pairs[p + 1], lower.pairs[p + 1]},
            {query[m / 2][4 * i + p], query[m / 2][4 * i + p + 1]});
      }
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int r = n / 2, h = n % 2;
      scores[n] = scores[n] * (share.key_scale(r) * factor) + share.offset(r) * centers[h];
      if (!sees(r, h)) scores[n] = __uint_as_float(0xff800000);
    }
    update_row_max(scores);
    uint32_t probabilities[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float a = exp2_fast(scores[2 * r] - row_max[0]),
                  b = exp2_fast(scores[2 * r + 1] - row_max[1]);
      row_sum[0] += a, row_sum[1] += b;
      probabilities[r] =
          transposed(pack(bf16{}, a * share.value_scale(r), b * share.value_scale(r)));
    }
#pragma unroll
    for (int n = 0; n < Tile::kWords * kCodeTerms; ++n) {
      const int i = n / kCodeTerms, term = n % kCodeTerms;
      const Pairs first = share.codes.value(0, i, term), second = share.codes.value(1, i, term);
#pragma unroll
      for (int p = 0; p < 4; p += 2) {
        mma(bf16{}, acc[2 * i + p / 2],
            {first.pairs[p], first.pairs[p + 1], second.pairs[p], second.pairs[p + 1]},
            probabilities);
      }
    }
  }
};

// The tokens of `range` that a lane's two columns see. The queries are the sequence's last tokens.
struct Mask {
  Range seen[2];

  __device__ Mask(const DynamicStep& step, const Rows& rows, int length, Range range) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int query = rows.row(threadIdx.x % 4 * 2 + h) % step.queries;
      const int end = length - step.queries + query + 1;
      seen[h] = {max(end - step.window, range.begin), min(end, range.end)};
    }
  }
  __device__ bool sees(int position, int h) const {
    return position >= seen[h].begin && position < seen[h].end;
  }
};

// One warp's part of a piece.
struct Walk {
  const DynamicStep& step;
  const Rows rows;
  const int length;
  DynamicAttention attention;
  uint32_t highest_page = 0;

  // The first of the latest tokens that are read in 16 bits.
  __device__ int latest() const {
    return max(step.cache.ring_begin(rows.sequence, length), max(length - kLatest, kFirst));
  }

  // A page that is not in the pool is never read. It is noted, and the result becomes NaN.
  __device__ auto load(uint32_t page, int tile) {
    if (PAGED) highest_page = max(highest_page, page), page = min(page, step.cache.pages - 1);
    return load_share(step.cache.tile(page, rows.head, tile));
  }

  // Warps 0 and 1 take the first tokens, and the others the ring.
  __device__ void add_exact() {
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4;
    const Range range = 16 * warp < kFirst ? Range{0, kFirst} : Range{latest(), length};
    const Mask mask(step, rows, length, range);
    const ExactTile& tile = step.cache.state(rows.sequence, rows.head).exact[warp];
    attention.add_tile(load_share(tile), [&](int r, int h) {
      const int slot = 16 * warp + g + 8 * r;
      return mask.sees(range.begin + ((slot - range.begin) & (kRing - 1)), h);
    });
  }

  // Warps 0 and 1 take the tiles before the span, and the others those after it.
  __device__ void add_edge(const Span& span) {
    const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, end = latest();
    const int tile = warp < 2 ? span.first + warp : span.end + warp - 2;
    if (16 * tile >= end || (warp < 2 && tile >= span.begin)) return;
    const Mask mask(step, rows, length, {kFirst, end});
    attention.add_tile(load(step.cache.page(rows.sequence, tile), tile),
                       [&](int r, int h) { return mask.sees(16 * tile + g + 8 * r, h); });
  }

  // The main loop. When a tile has been used, its registers take one for the next trip, which
  // loads while the other tiles are used. The block table is read another trip ahead.
  __device__ void add_whole_tiles(int begin, int end) {
    constexpr int kStride = kInFlight * kAttendWarps;
    decltype(load(0, 0)) shares[kInFlight] = {};
    uint32_t pages[kInFlight];
    const auto look_up = [&](int tile) {
      return step.cache.page(rows.sequence, min(tile, end - 1));
    };
    const auto refill = [&](int i, int tile) {
      if (tile >= end) return;
      shares[i] = load(pages[i], tile);
      pages[i] = look_up(tile + kStride);
    };
    // From a shuffle, the compiler knows that all lanes have the same tile.
    int tile = __shfl_sync(0xffffffff, begin + threadIdx.x / 32, 0);
    if (tile >= end) return;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) pages[i] = look_up(tile + i * kAttendWarps);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) refill(i, tile + i * kAttendWarps);
#pragma unroll 1
    for (;;) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        attention.add_tile(shares[i], [](int, int) { return true; });
        refill(i, tile + kStride);
        tile += kAttendWarps;
        if (tile >= end) return;
      }
    }
  }
};

// A thread block's partial result over its part of one sequence. Whoever has the start of the
// sequence's work takes the 16-bit tiles, and whoever has its end takes the edges.
__device__ void attend_to_piece(const DynamicStep& step, const Rows& rows, const Piece& piece,
                                Partial* parts) {
  Walk walk = {step, rows, step.length(rows.sequence)};
  const Span span(step, walk.length);
  __shared__ union {
    Queries queries;
    Partial parts[kAttendWarps][8];
  } smem;
  __syncthreads();  // the last piece's partial results have been read
  smem.queries.make(step, rows);
  __syncthreads();

  if (piece.begin <= 0) walk.attention.load_query(step, smem.queries, false), walk.add_exact();
  if (walk.length > kFirst) {
    walk.attention.load_query(step, smem.queries, true);
    if (piece.begin + piece.size >= span.work()) walk.add_edge(span);
    const int begin = span.begin + piece.begin - kExactWork;
    walk.add_whole_tiles(max(begin, span.begin), min(begin + piece.size, span.end));
  }
  if (walk.highest_page >= step.cache.pages) {
    walk.attention.row_sum[0] = walk.attention.row_sum[1] = __uint_as_float(0x7fc00000);
  }

  __syncthreads();  // the queries have been read
  walk.attention.store(smem.parts[threadIdx.x / 32]);
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < rows.count * DIM; i += 32 * kAttendWarps) {
    const Merged merged(&smem.parts[0][i / DIM], kAttendWarps, 8, i % DIM);
    Partial& part = parts[i / DIM];
    part.acc[i % DIM] = merged.sum;
    if (i % DIM == 0) part.row_max = merged.row_max, part.row_sum = merged.row_sum;
  }
}

// A thread block takes one slot, for up to eight rows of one head's group. From each piece to the
// next, the slot or the sequence goes up, so their sum gives each partial result its own place.
extern "C" __global__ void __launch_bounds__(32 * kAttendWarps, kBlocksOnSm)
    dynamic_attend(const DynamicStep step) {
  pdl_wait_and_launch_dependents();
  const int group_rows = step.group * step.queries, passes = (group_rows + 7) / 8;
  const int slot = blockIdx.x / (step.cache.heads * passes);
  const int team = blockIdx.x % (step.cache.heads * passes), first = team % passes * 8;
  Piece piece = find_piece(step, slot);
#pragma unroll 1
  while (piece.sequence < step.cache.batch && piece.begin + piece.size > 0) {
    const Rows rows = {piece.sequence, team / passes, first, min(group_rows - first, 8)};
    const int place = slot + piece.sequence, work = Span(step, step.length(piece.sequence)).work();
    if (piece.begin <= 0 && team == 0 && threadIdx.x == 0) {
      step.owned[piece.sequence] = {place, place + (work - piece.begin - 1) / piece.size + 1};
    }
    attend_to_piece(
        step, rows, piece,
        step.partials + (int64_t(place) * step.cache.heads + rows.head) * group_rows + first);
    piece.begin -= work, ++piece.sequence;
  }
}

// As `Merged`, for partial results in global memory. It asks for 32 of them before it uses any, and
// lane i works out the weight of the i-th.
struct Joined {
  float sum = 0, row_max = kLowest, row_sum = 0;

  __device__ void add(const Partial* parts, int count, int stride) {
    const int lane = threadIdx.x % 32;
    const Partial& own = parts[min(lane, count - 1) * stride];
    const float own_max = own.row_max, own_sum = lane < count ? own.row_sum : 0;
    float acc[32];
#pragma unroll
    for (int first = 0; first < 32 && first < count; first += 4) {
#pragma unroll
      for (int i = first; i < first + 4; ++i) {
        acc[i] = i < count ? parts[i * stride].acc[threadIdx.x] : 0;
      }
    }
    const float raised =
        fmaxf(row_max, across_warp(own_max, [](float a, float b) { return fmaxf(a, b); }));
    const float weight = exp2_fast(own_max - raised), shrink = exp2_fast(row_max - raised);
    row_max = raised, sum *= shrink;
    row_sum =
        row_sum * shrink + across_warp(weight * own_sum, [](float a, float b) { return a + b; });
#pragma unroll
    for (int first = 0; first < 32 && first < count; first += 4) {
#pragma unroll
      for (int i = first; i < first + 4; ++i) sum += __shfl_sync(0xffffffff, weight, i) * acc[i];
    }
  }

  template <class Combine>
  __device__ static float across_warp(float x, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      x = combine(x, __shfl_xor_sync(0xffffffff, x, distance));
    }
    return x;
  }
};

// A thread block joins the partial results of one row, with a thread for each channel.
extern "C" __global__ void __launch_bounds__(DIM, 1024 / DIM) dynamic_join(const DynamicStep step) {
  pdl_wait_and_launch_dependents();
  const int rows = step.cache.heads * step.group * step.queries, sequence = blockIdx.x / rows;
  const Range owned = step.owned[sequence];
  const bool holds = step.cache.holds(step.cache.lengths[sequence]);
  Joined merged;
#pragma unroll 1
  for (int part = owned.begin; part < owned.end; part += 32) {
    merged.add(step.partials + int64_t(part) * rows + blockIdx.x % rows, owned.end - part, rows);
  }
  // A row that saw no token gives zero. A sum that overflowed must not pass for the largest value.
  float value = merged.row_sum == 0 ? 0 : merged.sum / merged.row_sum;
  if (isinf(merged.sum) || !holds) {
    value = __uint_as_float(0x7fc00000);
  }
  step.out[int64_t(blockIdx.x) * DIM + threadIdx.x] = {uint16_t(pack_finite(Value{}, value, 0))};
}
