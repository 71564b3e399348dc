// out = x * W^T for a few rows of x, which is bound by reading W. So no weight passes through
// shared memory: each lane loads the very codes that it gives to the tensor cores. The operands
// change places, since the MMA's A has 16 rows and its B only 8: W is A, and x is B.
#pragma once

#include "loads.cuh"
#include "pdl.cuh"

// W is cut into tiles of 16 rows, and a tile into steps of 64 columns. Lane 4g + t has four words
// of a step. Word w holds eight codes of row g + 8 (w % 2), from column 32 (w / 2) + 8t.
struct Layer {
  const uint4* codes;    // (tiles, steps, 32 lanes)
  const void* scales;    // (tiles, steps, ...), as the MMA wants them
  const float* factors;  // (n): what each row of W is multiplied by at the end
  const void* x;         // (m, k), with k a multiple of 8
  const void* x_scales;  // these two only if x is quantized
  const float* x_factor;
  const void* bias;  // (n), or null
  void* out;         // (m, n)
  int64_t x_stride;  // in values
  int m, n, k, steps;
};

// Where a thread block's row is, in x and in the output.
struct RowsInOrder {
  __device__ static int of_x(int row) { return row; }
  __device__ static int of_out(int row) { return row; }
};

// A thread block takes kRows rows of x and kTiles tiles of W. Its kWarps warps split K, kLoads
// steps at a time. With kPdl it can start early, and prefetches its first trip. More is slower.
template <class WarpMma, int kRows, int kTiles, int kWarps, int kLoads, bool kPdl,
          class Rows = RowsInOrder>
struct Linear {
  static_assert(kRows % 8 == 0 && kRows <= 32, "rows of x come in eights, up to 32");
  static_assert(kLoads <= 8, "W has seven spare steps");
  static_assert(kWarps * kRows * (16 * kTiles + 4) <= 12288, "too many acc for shared memory");
  using Out = typename WarpMma::Out;
  using Sums = float[kTiles][kRows / 8][4];

  const Layer& layer;
  int first_row, first_tile;

  __device__ explicit Linear(const Layer& layer) : layer(layer) {
    const int across = (layer.n + 16 * kTiles - 1) / (16 * kTiles);
    first_row = blockIdx.x / across * kRows, first_tile = blockIdx.x % across * kTiles;
  }

  // A tile beyond W is read from the last one, and its sums are dropped. A trip can run past a
  // tile's end, into the next tile or the spare steps after the last. There x is zero.
  __device__ int64_t step_of(int tile, int step) const {
    return int64_t(min(first_tile + tile, (layer.n - 1) / 16)) * layer.steps + step;
  }

  __device__ void add_trip(Sums& acc, int first_step) const {
    typename WarpMma::Weights w[kLoads][kTiles];
    typename WarpMma::Inputs x[kLoads][kRows / 8];
#pragma unroll
    for (int i = 0; i < kLoads * kTiles; ++i) {
      const int load = i / kTiles, tile = i % kTiles;
      w[load][tile] = WarpMma::load_weights(layer, step_of(tile, first_step) + load);
    }
#pragma unroll
    for (int i = 0; i < kLoads * kRows / 8; ++i) {
      const int load = i / (kRows / 8), eight = i % (kRows / 8);
      const int row = min(first_row + 8 * eight + int(threadIdx.x % 32 / 4), layer.m - 1);
      x[load][eight] = WarpMma::load_inputs(layer, Rows::of_x(row), first_step + load);
    }
    keep_loads_together();
#pragma unroll
    for (int i = 0; i < kLoads * kTiles; ++i) {
      WarpMma::add(acc[i % kTiles], w[i / kTiles][i % kTiles], x[i / kTiles]);
    }
  }

  // The warps' sums are added in a fixed order, so every run gives the same bits.
  __device__ void store(const Sums& acc) const {
    __shared__ float parts_smem[kWarps][kRows][16 * kTiles + 4];
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < kTiles * kRows / 2; ++i) {
      const int tile = i / (kRows / 2), eight = i / 4 % (kRows / 8), r = i % 4;
      parts_smem[threadIdx.x / 32][8 * eight + 2 * t + r % 2][16 * tile + g + r / 2 * 8] =
          acc[tile][eight][r];
    }
    __syncthreads();
    const int count = min(layer.m - first_row, kRows) * 16 * kTiles;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += 32 * kWarps) {
      const int row = i / (16 * kTiles), column = i % (16 * kTiles), n = 16 * first_tile + column;
      if (n >= layer.n) continue;
      float sum = 0;
#pragma unroll
      for (const auto& part : parts_smem) sum += part[row][column];
      sum = WarpMma::finish(layer, sum) * layer.factors[n];
      if (layer.bias) sum += to_float(static_cast<const Out*>(layer.bias)[n]);
      const int64_t out_row = Rows::of_out(first_row + row);
      static_cast<Out*>(layer.out)[out_row * layer.n + n] = narrowed<Out>(sum);
    }
  }

  // The store needs them, and would otherwise wait for memory at the very end.
  __device__ void prefetch_factors() const {
    if (threadIdx.x < 16 * kTiles) {
      prefetch_to_l2(layer.factors + min(16 * first_tile + int(threadIdx.x), layer.n - 1));
    }
  }

  // A kernel can pass an epilogue of its own, which gets the sums in place of `store`.
  template <class... Epilogue>
  __device__ void run(Epilogue... epilogue) const {
    const int first_step = threadIdx.x / 32 * kLoads;
    if constexpr (kPdl) {
      if (first_step < layer.steps) {
#pragma unroll
        for (int i = 0; i < kLoads * kTiles; ++i) {
          WarpMma::prefetch(layer, step_of(i % kTiles, first_step) + i / kTiles);
        }
      }
      prefetch_factors();
      pdl_wait_and_launch_dependents();
    }
    Sums acc = {};
#pragma unroll 1
    for (int step = first_step; step < layer.steps; step += kWarps * kLoads) add_trip(acc, step);
    if constexpr (sizeof...(epilogue) == 0) store(acc);
    (epilogue(acc), ...);
  }
};

// The compiler leaves registers for `blocks` thread blocks on an SM.
// The launch reads a kernel's shape from the cubin: rows of x, rows of W, threads, and PDL.
#define LINEAR_KERNEL(name, WarpMma, rows, tiles, warps, loads, blocks, overlap)             \
  extern "C" __constant__ int name##_shape[4] = {rows, 16 * tiles, 32 * warps, overlap};     \
  extern "C" __global__ void __launch_bounds__(32 * warps, blocks) name(const Layer layer) { \
    Linear<WarpMma, rows, tiles, warps, loads, overlap>(layer).run();                        \
  }
