// The linear layer for one token, with the small kernels of layer.cu in its epilogue.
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
  const char* next;     // weights that L2 should fetch meanwhile, or null
  int next_bytes;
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

// `finish` gets the number of a pair, the place of its first output, and the two values.
template <bool kNormed, class Finish>
__device__ void multiply_pairs(const Layer& layer, const Fusion& fusion, Finish finish) {
  const OneToken linear(layer);
  linear.run([&](const OneToken::Sums& acc) {
    __shared__ float2 parts_smem[WARPS][8 * TILES];
    __shared__ float squares_smem[WARPS];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int row = min(16 * (linear.first_tile + lane / 8) + lane % 8, layer.n - 9);
    const float2 factors = {layer.factors[row], layer.factors[row + 8]};
    for (int i = thread_index() * 64; i < fusion.next_bytes; i += gridDim.x * 32 * WARPS * 64) {
      prefetch_to_l2(fusion.next + i);
    }
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      if (lane % 4 == 0) parts_smem[warp][8 * tile + lane / 4] = {acc[tile][0][0], acc[tile][0][2]};
    }
    const float own = kNormed ? own_squares(layer) : 0;
    if (lane == 0) squares_smem[warp] = own;
    __syncthreads();

    const int pair = 8 * linear.first_tile + threadIdx.x;
    if (threadIdx.x >= 8 * TILES || 2 * pair >= layer.n) return;
    float a = 0, b = 0, squares = 0;
#pragma unroll
    for (int w = 0; w < WARPS; ++w) {
      a += parts_smem[w][lane].x, b += parts_smem[w][lane].y, squares += squares_smem[w];
    }
    const float inverse = kNormed ? rsqrtf(__fdividef(squares, layer.k) + 1e-5f) : 1;
    finish(pair, pair + pair / fusion.half * fusion.half,
           WarpMma::finish(layer, a) * factors.x * inverse,
           WarpMma::finish(layer, b) * factors.y * inverse);
  });
}

#define FUSED(name)                                                \
  extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS) \
      name(const Layer layer, const Fusion fusion)

// The norm, the product, and rotary positions. Values turn by no angle.
FUSED(norm_linear_rotate) {
  multiply_pairs<true>(layer, fusion, [&](int pair, int first, float a, float b) {
    const float speed = exp2f(__fdividef(-19.0f * (pair % fusion.half), fusion.half));
    const float turns = first < fusion.rotated ? *fusion.position * speed * 0.15915494f : 0;
    const float angle = (turns - rintf(turns)) * 6.2831853f, c = __cosf(angle), s = __sinf(angle);
    bf16* out = static_cast<bf16*>(layer.out) + first;
    out[0] = narrowed<bf16>(a * c - b * s), out[fusion.half] = narrowed<bf16>(a * s + b * c);
  });
}

// The norm, the product, and SwiGLU.
FUSED(norm_linear_gate) {
  multiply_pairs<true>(layer, fusion, [&](int pair, int, float gate, float value) {
    static_cast<bf16*>(layer.out)[pair] =
        narrowed<bf16>(__fdividef(gate, 1 + __expf(-gate)) * value);
  });
}

// The product, added to the stream. The output is the new stream in 16 bits: the next product's x.
FUSED(linear_add) {
  multiply_pairs<false>(layer, fusion, [&](int, int first, float a, float b) {
    float* stream = fusion.stream + first;
    bf16* out = static_cast<bf16*>(layer.out) + first;
    a += stream[0], b += stream[fusion.half];
    stream[0] = a, stream[fusion.half] = b;
    out[0] = narrowed<bf16>(a), out[fusion.half] = narrowed<bf16>(b);
  });
}
