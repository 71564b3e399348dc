// Work that only some lanes want.
#include "mma.cuh"

template <int kSteps>
__device__ float
steps(float v, float a, float b) {
#pragma unroll
  for (int k = 0; k < kSteps; ++k) v = v * a + b;
  return v;
}

template <int kSteps>
__device__ void guarded(float* x, float a) {
  float v = x[threadIdx.x];
  if (v > 50) v = steps<kSteps>(v, a, 3);
  x[threadIdx.x] = v;
}

#if STEPS
extern "C" __global__ void
branch_sweep(float* x, float a) {
  guarded<STEPS>(x, a);
}
#elif TRIPS
// No pragma asks for the outer loop's unrolling.
extern "C" __global__ void
branch_sweep(float* x, float a) {
  float v = x[threadIdx.x];
  for (int t = 0; t < TRIPS; ++t)
    v = steps<BODY>(v, a, 3);
  x[threadIdx.x] = v;
}
#else
extern "C" __global__ void
branch_short(float* x, float a) {
  guarded<2>(x, a);
}

extern "C" __global__ void
branch_long(float* x, float a) {
  guarded<16>(x, a);
}

// The guard must be the same in all lanes, but
// the compiler cannot know that it is.
extern "C" __global__ void
branch_mma(float* x, uint32_t ab) {
  float d[4] = {x[threadIdx.x]};
  if (x[256 + threadIdx.x / 32] > 50)
    mma(f16{}, d, {ab, ab, ab, ab}, {ab, ab});
  x[threadIdx.x] = d[0];
}

// For timing: the sign of x picks one of two
// ways, which take equally long.
extern "C" __global__ void
branch_timed(const float* x, float* y, float a,
             int trips) {
  int i = blockIdx.x * 256 + threadIdx.x;
  float v = x[i];
  if (v > 0) {
#pragma unroll 1
    for (int t = 0; t < trips; ++t)
      v = steps<32>(v, a, 3);
  } else {
#pragma unroll 1
    for (int t = 0; t < trips; ++t)
      v = steps<32>(v, a, -5);
  }
  y[i] = v;
}
#endif
