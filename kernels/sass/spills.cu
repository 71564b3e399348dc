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

// No register is short here. Of four values, how
// many fall into the first one's bin?
template <int kBins>
__device__ void count(int* x) {
  int counts[kBins] = {};
  x += threadIdx.x;
  for (int k = 0; k < 4; ++k)
    ++counts[x[256 * k] & (kBins - 1)];
  *x = counts[*x & (kBins - 1)];
}

extern "C" __global__ void spill_indexed(int* x) {
  count<8>(x);
}

extern "C" __global__ void spill_four(int* x) {
  count<4>(x);
}

// The exercise: eight bins again, with every
// index known to the compiler.
extern "C" __global__ void
spill_compared(int* x) {
  int counts[8] = {}, first = 0;
  x += threadIdx.x;
  for (int k = 0; k < 4; ++k)
    for (int b = 0; b < 8; ++b)
      counts[b] += b == (x[256 * k] & 7);
  for (int b = 0; b < 8; ++b)
    first += b == (*x & 7) ? counts[b] : 0;
  *x = first;
}
#endif
