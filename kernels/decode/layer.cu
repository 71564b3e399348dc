// The small kernels between a transformer's GEMMs, for one token of one sequence.
#include "between.cuh"
#include "pdl.cuh"
#include "vectors.cuh"

// The residual stream starts as the token's row of a table. Rows repeat, to save memory.
extern "C" __global__ void embed(const bf16* table, int64_t rows, const int* token, float* stream,
                                 int64_t width) {
  pdl_wait_and_launch_dependents();
  const int64_t i = thread_index();
  if (i < width) stream[i] = to_float(table[*token % int(rows) * width + i]);
}

// Adds `change`, if there is one, to the stream, and scales that to a mean square of 1. One thread
// block of 1,024, in which a thread takes four values at a time.
extern "C" __global__ void __launch_bounds__(1024)
    add_and_norm(float4* stream, const uint2* change, uint2* out, int64_t width) {
  pdl_wait_and_launch_dependents();
  __shared__ float parts_smem[32];
  float squares = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < width / 4; i += 1024) {
    const uint2 pairs = change ? change[i] : uint2{};
    const Vec8<bf16> c = {pairs.x, pairs.y};
    const float4 old = stream[i], v = {old.x + c[0], old.y + c[1], old.z + c[2], old.w + c[3]};
    stream[i] = v, squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  for (int d = 16; d; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
  if (threadIdx.x % 32 == 0) parts_smem[threadIdx.x / 32] = squares;
  __syncthreads();
  squares = parts_smem[threadIdx.x % 32];
  for (int d = 16; d; d /= 2) squares += __shfl_xor_sync(0xffffffff, squares, d);
  const float inverse = rsqrtf(__fdividef(squares, int(width)) + 1e-5f);
#pragma unroll 1
  for (int i = threadIdx.x; i < width / 4; i += 1024) {
    const float4 v = stream[i];
    out[i] = {pack(bf16{}, v.x * inverse, v.y * inverse),
              pack(bf16{}, v.z * inverse, v.w * inverse)};
  }
}

// Rotary positions, in place: a thread block for a head of Q or K, and a thread for two channels.
extern "C" __global__ void rotate(bf16* heads, const int* position) {
  pdl_wait_and_launch_dependents();
  bf16* x = heads + 2 * blockIdx.x * blockDim.x + threadIdx.x;
  const float turns = turns_of(*position, threadIdx.x, blockDim.x);
  const float2 pair = rotated(to_float(x[0]), to_float(x[blockDim.x]), turns);
  x[0] = narrowed<bf16>(pair.x), x[blockDim.x] = narrowed<bf16>(pair.y);
}

// SwiGLU: the first half of `both` gates the second.
extern "C" __global__ void gate(const bf16* both, bf16* out, int64_t width) {
  pdl_wait_and_launch_dependents();
  const int64_t i = thread_index();
  if (i >= width) return;
  out[i] = narrowed<bf16>(swiglu(to_float(both[i]), to_float(both[width + i])));
}

// The first of the largest logits is the next token. One thread block of 1,024.
extern "C" __global__ void __launch_bounds__(1024)
    choose(const uint4* logits, int64_t eights, int* token) {
  pdl_wait_and_launch_dependents();
  using Key = unsigned long long;  // ordered as the logit, and then against the index
  __shared__ Key parts_smem[32];
  Key best = 0;
  for (int first = threadIdx.x; first < eights; first += 4096) {
    uint4 quads[4];  // all in flight together. Past the end, the last is read again.
#pragma unroll
    for (int q = 0; q < 4; ++q) quads[q] = logits[min(first + 1024 * q, int(eights) - 1)];
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const int i = min(first + 1024 * q, int(eights) - 1);
      const Vec8<bf16> v = {quads[q].x, quads[q].y, quads[q].z, quads[q].w};
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const int bits = __float_as_int(v[j]);
        best = max(best, Key(uint32_t(bits ^ (bits >> 31 | 1 << 31))) << 32 | ~uint32_t(8 * i + j));
      }
    }
  }
  for (int d = 16; d; d /= 2) best = max(best, __shfl_xor_sync(0xffffffff, best, d));
  if (threadIdx.x % 32 == 0) parts_smem[threadIdx.x / 32] = best;
  __syncthreads();
  best = parts_smem[threadIdx.x % 32];
  for (int d = 16; d; d /= 2) best = max(best, __shfl_xor_sync(0xffffffff, best, d));
  if (threadIdx.x == 0) *token = ~uint32_t(best);
}
