// kCount sums that all live through a loop.

template <int kCount>
__device__ void keep(const float* x, float* y,
                     float a, int trips) {
  int i = blockIdx.x * 256 + threadIdx.x;
  float v = x[i], sums[kCount];
#pragma unroll
  for (int k = 0; k < kCount; ++k)
    sums[k] = v + k;
#pragma unroll 1
  for (int t = 0; t < trips; ++t) {
#pragma unroll
    for (float& sum : sums) sum = sum * a + 1;
  }
  float total = 0;
#pragma unroll
  for (float sum : sums) total += sum;
  y[i] = total;
}

#define KEEP(name, count, cap)                \
  extern "C" __global__ void __maxnreg__(cap) \
      name(const float* x, float* y, float a, \
           int trips) {                       \
    keep<count>(x, y, a, trips);              \
  }

#ifdef COUNT
KEEP(spill_sweep, COUNT, CAP)
#else
KEEP(spill_none, 32, 64)
KEEP(spill_capped, 32, 24)

// No register is short here.
extern "C" __global__ void spill_indexed(int* x) {
  int counts[8] = {};
  for (int k = 0; k < 4; ++k)
    ++counts[x[threadIdx.x + 256 * k] & 7];
  for (int b = 0; b < 8; ++b)
    x[threadIdx.x + 256 * b] = counts[b];
}

// The exercise: the same, with every index known
// to the compiler.
extern "C" __global__ void
spill_compared(int* x) {
  int counts[8] = {};
  for (int k = 0; k < 4; ++k) {
    int bin = x[threadIdx.x + 256 * k] & 7;
    for (int b = 0; b < 8; ++b)
      counts[b] += b == bin;
  }
  for (int b = 0; b < 8; ++b)
    x[threadIdx.x + 256 * b] = counts[b];
}
#endif
