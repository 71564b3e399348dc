// A sum over the warp, given to every lane.

constexpr unsigned kAll = 0xffffffff;

// Each step adds the lane half as far away.
template <class T>
__device__ T by_shuffles(T v) {
  for (int d = 16; d > 0; d /= 2) {
    v += __shfl_xor_sync(kAll, v, d);
  }
  return v;
}

extern "C" __global__ void warp_shuffles(int* x) {
  x[threadIdx.x] = by_shuffles(x[threadIdx.x]);
}

extern "C" __global__ void warp_redux(int* x) {
  x[threadIdx.x] =
      __reduce_add_sync(kAll, x[threadIdx.x]);
}

extern "C" __global__ void warp_floats(float* x) {
  x[threadIdx.x] = by_shuffles(x[threadIdx.x]);
}

extern "C" __global__ void
warp_doubles(double* x) {
  x[threadIdx.x] = by_shuffles(x[threadIdx.x]);
}

// The exercise: the largest magnitude.
extern "C" __global__ void warp_amax(float* x) {
  unsigned bits =
      __float_as_uint(fabsf(x[threadIdx.x]));
  x[threadIdx.x] = __uint_as_float(
      __reduce_max_sync(kAll, bits));
}

__device__ unsigned by_redux(unsigned v) {
  return __reduce_add_sync(kAll, v);
}

// The same steps, through shared memory.
__device__ unsigned
by_shared(unsigned v, unsigned* smem) {
  for (int d = 16; d > 0; d /= 2) {
    smem[threadIdx.x % 32] = v;
    __syncwarp();
    v += smem[threadIdx.x % 32 ^ d];
    __syncwarp();
  }
  return v;
}

// For timing: `repeats` sums, each of which needs
// the one before it.
#define REPEAT(name, sum)                      \
  extern "C" __global__ void name(             \
      const unsigned* x, unsigned* y,          \
      int repeats) {                           \
    __shared__ unsigned smem[8][32];           \
    int i = blockIdx.x * 256 + threadIdx.x;    \
    unsigned own = x[i], v = own;              \
    _Pragma("unroll 1") for (int r = 0;        \
                             r < repeats; ++r) \
        v = own ^ sum;                         \
    y[i] = v;                                  \
  }

REPEAT(warp_shared_timed,
       by_shared(v, smem[threadIdx.x / 32]))
REPEAT(warp_shuffles_timed, by_shuffles(v))
REPEAT(warp_redux_timed, by_redux(v))
