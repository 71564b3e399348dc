// A sum, softmax and LayerNorm in float32, each
// as it is first written and as it should be. A
// thread block has 256 threads.

constexpr int kWidth = 4096;  // of a row

// The listings keep the naive loops rolled. Left
// alone, the compiler writes them out.
#if LEFT_ALONE
#define ROLLED
#else
#define ROLLED _Pragma("unroll 1")
#endif

struct Add {
  __device__ float operator()(float a, float b) {
    return a + b;
  }
};
struct Max {
  __device__ float operator()(float a, float b) {
    return fmaxf(a, b);
  }
};

// Over the thread block, halving in shared
// memory.
template <class Op>
__device__ float by_tree(float v, Op op) {
  __shared__ float smem[256];
  int t = threadIdx.x;
  __syncthreads();
  smem[t] = v;
  ROLLED for (int d = 128; d > 0; d /= 2) {
    __syncthreads();
    if (t < d) smem[t] = op(smem[t], smem[t + d]);
  }
  __syncthreads();
  return smem[0];
}

// Over each warp by shuffles, then over the eight
// warps. Each kUse has shared memory of its own.
template <int kUse, class Op>
__device__ float by_warps(float v, Op op) {
  __shared__ float smem[8];
  for (int d = 16; d > 0; d /= 2)
    v = op(v, __shfl_xor_sync(~0u, v, d));
  if (threadIdx.x % 32 == 0)
    smem[threadIdx.x / 32] = v;
  __syncthreads();
  v = smem[0];
  for (int w = 1; w < 8; ++w) v = op(v, smem[w]);
  return v;
}

// Both leave one sum for each thread block.
extern "C" __global__ void
sum_naive(const float* x, float* y, int n) {
  int i = blockIdx.x * 256 + threadIdx.x;
  float sum = by_tree(i < n ? x[i] : 0, Add{});
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

// n is a multiple of 4.
extern "C" __global__ void
sum_good(const float4* x, float* y, int n) {
  int first = blockIdx.x * 1024 + threadIdx.x;
  float4 v[4] = {};
  for (int k = 0; k < 4; ++k) {
    if (first + 256 * k < n / 4)
      v[k] = x[first + 256 * k];
  }
  float sum = 0;
  for (auto [a, b, c, d] : v)
    sum += a + b + (c + d);
  sum = by_warps<0>(sum, Add{});
  if (threadIdx.x == 0) y[blockIdx.x] = sum;
}

#define EACH(i)                                \
  ROLLED for (int i = threadIdx.x; i < kWidth; \
              i += 256)

// A thread block to a row, which it reads three
// times.
extern "C" __global__ void
softmax_naive(const float* x, float* y) {
  x += blockIdx.x * kWidth;
  y += blockIdx.x * kWidth;
  float top = x[threadIdx.x], sum = 0;
  EACH(i) top = fmaxf(top, x[i]);
  top = by_tree(top, Max{});
  EACH(i) sum += expf(x[i] - top);
  sum = by_tree(sum, Add{});
  EACH(i) y[i] = expf(x[i] - top) / sum;
}

extern "C" __global__ void
norm_naive(const float* x, const float* gain,
           const float* bias, float* y) {
  x += blockIdx.x * kWidth;
  y += blockIdx.x * kWidth;
  float sum = 0, squares = 0;
  EACH(i) sum += x[i];
  float mean = by_tree(sum, Add{}) / kWidth;
  EACH(i)
  squares += (x[i] - mean) * (x[i] - mean);
  float scale = rsqrtf(
      by_tree(squares, Add{}) / kWidth + 1e-5f);
  EACH(i)
  y[i] =
      (x[i] - mean) * scale * gain[i] + bias[i];
}

// A thread's sixteen values of a row.
struct alignas(16) Share {
  float at[16];

  __device__ Share(const float* row) {
    for (int k = 0; k < 4; ++k)
      ((float4*)at)[k] =
          ((float4*)row)[threadIdx.x + 256 * k];
  }
  __device__ void store(float* row) const {
    for (int k = 0; k < 4; ++k)
      ((float4*)row)[threadIdx.x + 256 * k] =
          ((float4*)at)[k];
  }
};

// The row is read once, into registers.
extern "C" __global__ void
softmax_good(const float* x, float* y) {
  Share row(x + blockIdx.x * kWidth);
  float top = row.at[0], sum = 0;
  for (float v : row.at) top = fmaxf(top, v);
  top = by_warps<0>(top, Max{});
  for (float& v : row.at)
    sum += v = __expf(v - top);
  float scale =
      __fdividef(1, by_warps<1>(sum, Add{}));
  for (float& v : row.at) v *= scale;
  row.store(y + blockIdx.x * kWidth);
}

extern "C" __global__ void
norm_good(const float* x, const float* gain,
          const float* bias, float* y) {
  Share row(x + blockIdx.x * kWidth);
  float sum = 0, squares = 0;
  for (float v : row.at) sum += v;
  float mean = by_warps<0>(sum, Add{}) / kWidth;
  for (float& v : row.at)
    v -= mean, squares += v * v;
  float scale = rsqrtf(
      by_warps<1>(squares, Add{}) / kWidth +
      1e-5f);
  Share gains(gain), biases(bias);
  for (int k = 0; k < 16; ++k)
    row.at[k] = row.at[k] * scale * gains.at[k] +
                biases.at[k];
  row.store(y + blockIdx.x * kWidth);
}
