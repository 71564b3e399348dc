// The linear layer for one token, with the small kernels of layer.cu in its epilogue.
#include "between.cuh"
#include "choices.cuh"
#include "unpacking.cuh"
#include "vectors.cuh"

using WarpMma = Unpacking<Format, bf16>;
using OneToken = Linear<WarpMma, 8, TILES, WARPS, LOADS, true>;

// Rotation and the gate each combine two outputs, which lie `half` apart. The weights' rows are
// ordered so that those are rows g and g + 8 of one tile, and so meet in one thread.
struct Fusion {
  float* stream;        // the residual stream
  const int* position;  // of the token
  int half;
  int rotated;  // so many of the outputs are queries or keys
};

// x is the stream itself, rounded. Its norm is one number, which can multiply the sums instead.
__device__ float own_squares(const Layer& layer) {
  float squares = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < layer.k / 8; i += 32 * WARPS) {
    const uint4 quad = static_cast<const uint4*>(layer.x)[i];
    const Vec8<bf16> x = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
    for (int j = 0; j < 8; ++j) squares += x[j] * x[j];
  }
  for (int d = 16; d; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
  return squares;
}

// `finish` gets the number of a pair, the place of its first output, the two values, and what
// `load` gave for that place. That is loaded before the barrier, so that the two waits overlap.
template <bool kNormed, class Load, class Finish>
__device__ void multiply_pairs(const Layer& layer, const Fusion& fusion, Load load, Finish finish) {
  const OneToken linear(layer);
  linear.run([&](const OneToken::Sums& acc) {
    __shared__ float2 parts_smem[WARPS][8 * TILES];
    __shared__ float squares_smem[WARPS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int pair = 8 * linear.first_tile + threadIdx.x;
    const int first = pair + pair / fusion.half * fusion.half, row = pair + pair / 8 * 8;
    const bool has_pair = threadIdx.x < 8 * TILES && 2 * pair < layer.n;
    float2 factors;
    decltype(load(first)) loaded;
    if (has_pair) factors = {layer.factors[row], layer.factors[row + 8]}, loaded = load(first);
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      if (lane % 4 == 0) parts_smem[warp][8 * tile + lane / 4] = {acc[tile][0][0], acc[tile][0][2]};
    }
    const float own = kNormed ? own_squares(layer) : 0;
    if (lane == 0) squares_smem[warp] = own;
    __syncthreads();

    if (!has_pair) return;
    float a = 0, b = 0, squares = 0;
#pragma unroll
    for (int w = 0; w < WARPS; ++w) {
      a += parts_smem[w][lane].x, b += parts_smem[w][lane].y, squares += squares_smem[w];
    }
    const float inverse = kNormed ? rsqrtf(__fdividef(squares, layer.k) + 1e-5f) : 1;
    finish(pair, first, WarpMma::finish(layer, a) * factors.x * inverse,
           WarpMma::finish(layer, b) * factors.y * inverse, loaded);
  });
}

#define FUSED(name)                                                \
  extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS) \
      name(const Layer layer, const Fusion fusion)

// The norm, the product, and rotary positions. Values turn by no angle.
FUSED(norm_linear_rotate) {
  const auto load = [&](int) { return *fusion.position; };
  multiply_pairs<true>(layer, fusion, load, [&](int pair, int first, float a, float b, int token) {
    const float turns = turns_of(token, pair % fusion.half, fusion.half);
    const float2 two = rotated(a, b, first < fusion.rotated ? turns : 0);
    bf16* out = static_cast<bf16*>(layer.out) + first;
    out[0] = narrowed<bf16>(two.x), out[fusion.half] = narrowed<bf16>(two.y);
  });
}

// The norm, the product, and SwiGLU.
FUSED(norm_linear_gate) {
  const auto nothing = [](int) { return 0; };
  multiply_pairs<true>(layer, fusion, nothing, [&](int pair, int, float gate, float value, int) {
    static_cast<bf16*>(layer.out)[pair] = narrowed<bf16>(swiglu(gate, value));
  });
}

// The product, added to the stream. The output is the new stream in 16 bits: the next product's x.
FUSED(linear_add) {
  const auto load = [&](int i) { return float2{fusion.stream[i], fusion.stream[i + fusion.half]}; };
  multiply_pairs<false>(layer, fusion, load, [&](int, int first, float a, float b, float2 old) {
    float* stream = fusion.stream + first;
    bf16* out = static_cast<bf16*>(layer.out) + first;
    a += old.x, b += old.y;
    stream[0] = a, stream[fusion.half] = b;
    out[0] = narrowed<bf16>(a), out[fusion.half] = narrowed<bf16>(b);
  });
}
