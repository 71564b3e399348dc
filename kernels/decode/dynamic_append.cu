// Appending tokens to the default cache. A thread takes 16 channels of a token's key and value.
#include "dynamic_calibrate.cuh"
#include "pdl.cuh"
#include "put_block.cuh"

constexpr int kThreads = 256;
static_assert(kThreads >= DIM, "`calibrate` needs a thread for each channel");

// A few tokens take one launch for all three. More take a launch for each, with its own grid.
enum Stage { kKeepExact = 1, kQuantize = 2, kAdvance = 4 };

struct Append {
  DynamicCache cache;
  Tensor keys, values;
  const void* counts;  // (batch): how many of the tokens are real. Null if all are.
  int64_t count_stride;
  int count_bytes, tokens;
  int stages, blocks;  // of this launch, and its thread blocks for each sequence

  __device__ int64_t count(int sequence) const {
    if (!counts) return tokens;
    return count_bytes == 8 ? static_cast<const int64_t*>(counts)[sequence * count_stride]
                            : static_cast<const int*>(counts)[sequence * count_stride];
  }
};

// The largest magnitude of a token, whose threads are neighbors in a warp. NaN comes through.
__device__ float token_amax(const float (&x)[16]) {
  float amax = 0;
#pragma unroll
  for (float value : x) amax = max_magnitude(amax, value);
#pragma unroll
  for (int distance = 1; distance < Tile::kBlocks; distance *= 2) {
    amax = max_magnitude(amax, __shfl_xor_sync(0xffffffff, amax, distance));
  }
  return amax;
}

struct Block {
  float key[16], value[16];
  int block;
  bf16 offset = {};

  __device__ Block(const Append& append, int sequence, int head, int token, int block)
      : block(block) {
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      key[j] = append.keys.at(sequence, head, token, 16 * block + j);
      value[j] = append.values.at(sequence, head, token, 16 * block + j);
    }
  }

  // Shrinks the key's large channels, and takes out its part along the center.
  __device__ void balance_and_center(const Head& head) {
    const float* center = head.center + 16 * block;
    float dot = 0;
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      key[j] = __fmul_rn(key[j], inverse_power_of_two(head.balance[16 * block + j]));
      dot = __fadd_rn(dot, __fmul_rn(key[j], center[j]));
    }
#pragma unroll
    for (int distance = 1; distance < Tile::kBlocks; distance *= 2) {
      dot += __shfl_xor_sync(0xffffffff, dot, distance);
    }
    offset = narrowed<bf16>(dot * head.inverse_norm);
#pragma unroll
    for (int j = 0; j < 16; ++j) key[j] -= __fmul_rn(to_float(offset), center[j]);
  }

  // Brings the token's largest magnitudes to between 4 and 8. Every lane of the warp calls it.
  __device__ Token normalize() {
    const float key_amax = token_amax(key), value_amax = token_amax(value);
    const bool finite = isfinite(key_amax) && isfinite(value_amax);
    const uint8_t key_exponent = exponent_for(key_amax), value_exponent = exponent_for(value_amax);
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      key[j] = finite ? key[j] * inverse_power_of_two(key_exponent) : 0;
      value[j] = finite ? value[j] * inverse_power_of_two(value_exponent) : 0;
    }
    return finite ? Token{offset, key_exponent, value_exponent} : Token{{0x7fc0}, 1, 1};
  }

  __device__ void put(Tile& tile, int token) const {
    put_block(tile, true, token, block, key, 1 / kCacheUnit);
    put_block(tile, false, token, block, value, 1 / kCacheUnit);
  }
  __device__ void put(PlainTile<uint8_t>& tile, int token) const {
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      const uint32_t both = pack(e4m3{}, key[j] * kFp8Gain, value[j] * kFp8Gain, 0, 0);
      tile.key(token, 16 * block + j) = both, tile.value(token, 16 * block + j) = both >> 8;
    }
  }
  __device__ void put(PlainTile<f16>& tile, int token) const {
#pragma unroll
    for (int j = 0; j < 16; ++j) {
      tile.key(token, 16 * block + j) = narrowed<f16>(key[j] * kHalfGain);
      tile.value(token, 16 * block + j) = narrowed<f16>(value[j] * kHalfGain);
    }
  }

  template <class Codes>
  __device__ void store(ScaledTile<Codes>& tile, int token, bool is_spare) {
    const Token scales = normalize();
    if (is_spare) return;
    put(tile.codes, token);
    if (block == 0) tile.token(token) = scales;
  }
};

// Calls `work(token, head, block, is_spare)` for each block of `tokens` by `heads`. A warp stays
// whole for its shuffles, so its spare lanes repeat the last token and store nothing.
template <class Work>
__device__ void for_each_block(int tokens, int heads, int64_t thread, int64_t threads, Work work) {
  const int64_t all = int64_t(tokens) * heads;
#pragma unroll 1
  for (int64_t i = thread; i / 32 * 32 < all * Tile::kBlocks; i += threads) {
    const uint32_t which = llmin(i / Tile::kBlocks, all - 1);
    work(which / heads, which % heads, i % Tile::kBlocks, i >= all * Tile::kBlocks);
  }
}

// Copies those of `fresh` that stay in 16 bits, for the heads from `first_head` on.
__device__ void keep_exact(const Append& append, int sequence, Range fresh, int first_head,
                           int heads) {
  const int early = max(min(fresh.end, kFirst) - fresh.begin, 0);
  const int late = min(fresh.end - fresh.begin - early, kRing);
  // It starts with the later warps, while `quantize` gives one token to the first ones.
  const int thread = (threadIdx.x + kThreads / 2) % kThreads;
  for_each_block(early + late, heads, thread, kThreads, [&](int n, int h, int block, bool spare) {
    const int position = n < early ? fresh.begin + n : fresh.end - late + (n - early);
    const int slot = n < early ? position : kFirst + position % kRing;
    Block(append, sequence, first_head + h, position - fresh.begin, block)
        .store(append.cache.state(sequence, first_head + h).exact[slot / 16], slot % 16, spare);
  });
  if (fresh.begin >= kFirst || fresh.end < kFirst) return;
  __syncthreads();
#pragma unroll 1
  for (int h = 0; h < heads; ++h) calibrate(append.cache.state(sequence, first_head + h));
}

__device__ void quantize(const Append& append, int sequence, Range fresh, int64_t thread) {
  const DynamicCache& cache = append.cache;
  const int begin = max(fresh.begin, kFirst), tokens = max(fresh.end - begin, 0);
  const int64_t threads = int64_t(append.blocks) * kThreads;
  for_each_block(tokens, cache.heads, thread, threads, [&](int n, int head, int block, bool spare) {
    const int position = begin + n, tile = position / 16;
    Block values(append, sequence, head, position - fresh.begin, block);
    values.balance_and_center(cache.state(sequence, head));
    values.store(cache.tile(cache.page(sequence, tile), head, tile), position % 16, spare);
  });
}

// A whole thread block calls it.
__device__ bool has_pages(const DynamicCache& cache, int sequence, Range fresh) {
  const int begin = max(fresh.begin, kFirst);
  if (!PAGED || begin >= fresh.end) return true;
  bool found = true;
#pragma unroll 1
  for (int tile = begin / 16 + threadIdx.x; 16 * tile < fresh.end; tile += kThreads) {
    found &= cache.page(sequence, tile) < cache.pages;
  }
  return __syncthreads_and(found);
}

// A model's weights push all this out of L2 from one step to the next. Asked for together, it takes
// one trip to memory, and not one after another.
__device__ void prefetch_state(const DynamicCache& cache, int sequence) {
  constexpr int kSectors = (sizeof(Head) - sizeof(Head::exact)) / 32;
  if (threadIdx.x == 0) prefetch_to_l2(cache.rings + sequence);
#pragma unroll 1
  for (int i = threadIdx.x; i < cache.heads * kSectors; i += kThreads) {
    const Head& head = cache.state(sequence, i / kSectors);
    prefetch_to_l2(reinterpret_cast<const char*>(head.center) + i % kSectors * 32);
  }
}

// A sequence takes all of its new tokens or none. If none, its length says so: it passes the
// capacity if they did not fit, and becomes -1 - length if a page or the count was wrong.
extern "C" __global__ void __launch_bounds__(kThreads) dynamic_append(const Append append) {
  const DynamicCache& cache = append.cache;
  const int sequence = blockIdx.x / append.blocks, block = blockIdx.x % append.blocks;
  if (append.blocks == 1) prefetch_state(cache, sequence);
  pdl_wait_and_launch_dependents();
  const int length = cache.lengths[sequence];
  const int64_t count = append.count(sequence);
  if (!cache.holds(length) || count == 0) return;

  const bool counted = count > 0 && count <= append.tokens;
  const bool fits = counted && cache.holds(length + count);
  const Range fresh = {length, counted ? int(llmin(length + count, 0x7fffffff)) : length};
  const bool takes = fits && has_pages(cache, sequence, fresh);
  if (takes && append.stages & kKeepExact) {
    keep_exact(append, sequence, fresh, block, append.blocks == 1 ? cache.heads : 1);
  }
  if (takes && append.stages & kQuantize) {
    quantize(append, sequence, fresh, int64_t(block) * kThreads + threadIdx.x);
  }
  __syncthreads();
  if (append.stages & kAdvance && threadIdx.x == 0) {
    if (takes) {
      const int begin = max(cache.ring_begin(sequence, length), fresh.end - kRing);
      cache.rings[sequence] = {begin, fresh.end};
    }
    cache.lengths[sequence] = takes || (counted && !fits) ? fresh.end : -1 - length;
  }
}
