// The kernel behind warpbook.decode.experts: `Linear`, on the weights of one segment's expert.
#include "choices.cuh"
#include "routing.cuh"
#include "unpacking.cuh"

using WarpMma = Unpacking<Format, Value>;

// A segment's rows lie anywhere in x and in the output.
__shared__ int x_rows_smem[ROWS], out_rows_smem[ROWS];
struct GatheredRows {
  __device__ static int of_x(int row) { return x_rows_smem[row]; }
  __device__ static int of_out(int row) { return out_rows_smem[row]; }
};

using ExpertsLinear = Linear<WarpMma, ROWS, TILES, WARPS, LOADS, false, GatheredRows>;

// The experts lie one after the other, each in whole tiles.
__device__ Layer layer_of(Layer layer, Segment segment) {
  const int64_t first_step = int64_t(segment.expert) * ((layer.n + 15) / 16) * layer.steps;
  const int64_t first_row = int64_t(segment.expert) * layer.n;
  layer.codes += first_step * 32;
  layer.scales = static_cast<const uint32_t*>(layer.scales) + first_step * WarpMma::kScaleWords;
  layer.factors += first_row;
  if (layer.bias) layer.bias = static_cast<const Value*>(layer.bias) + first_row;
  layer.m = segment.count;
  return layer;
}

// The kernel before may still be writing the choice, so what is there now is only a guess. A wrong
// one costs a useless prefetch. It is read past L1, where it could go stale.
__device__ void prefetch_a_guess(const Layer& all, const Routing& routing, int pair) {
  const uint32_t guess = __ldcg(static_cast<const int*>(routing.choice_of(pair)));
  const int first_step = threadIdx.x / 32 * LOADS;
  if (guess >= routing.experts || first_step >= all.steps) return;
  const Layer layer = layer_of(all, {int(guess)});
  const ExpertsLinear linear(layer);
#pragma unroll
  for (int i = 0; i < LOADS * TILES; ++i) {
    WarpMma::prefetch(layer, linear.step_of(i % TILES, first_step) + i / TILES);
  }
}

__device__ void store_nan(const Layer& layer, int rows, int first_column) {
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * 16 * TILES; i += 32 * WARPS) {
    const int column = first_column + i % (16 * TILES);
    Value* row =
        static_cast<Value*>(layer.out) + int64_t(out_rows_smem[i / (16 * TILES)]) * layer.n;
    if (column < layer.n) row[column] = {0x7fff};
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS)
    decode_experts(const Layer all, const Routing routing) {
  const int across = (all.n + 16 * TILES - 1) / (16 * TILES), index = blockIdx.x / across;
  if (!routing.order) prefetch_a_guess(all, routing, index);
  pdl_wait_and_launch_dependents();
  const Segment segment =
      routing.order ? routing.segments[index] : Segment{routing.expert_of(index), index, 1};
  if (segment.count == 0) return;
  if (threadIdx.x < segment.count) {
    const int pair = routing.order ? routing.order[segment.first + threadIdx.x] : index;
    out_rows_smem[threadIdx.x] = pair;
    x_rows_smem[threadIdx.x] = routing.row_of_x(pair);
  }
  __syncthreads();

  const Layer layer = layer_of(all, segment);
  ExpertsLinear linear(layer);
  linear.first_row = 0;
  if (segment.expert == routing.experts) return store_nan(all, layer.m, 16 * linear.first_tile);
  linear.prefetch_factors();
  linear.run();
}
