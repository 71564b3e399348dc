// From the tensor cores' layout back into rows.
// PTX has stmatrix from sm_90 on.
#include "staging.cuh"

extern "C" __global__ void
stage_out(const uint4* x, uint4* y) {
  __shared__ uint4 smem[32];
  uint4 w = x[threadIdx.x];
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 "
      "[%0], {%1,%2,%3,%4};" ::"r"(
          shared_address(smem + threadIdx.x)),
      "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w)
      : "memory");
  __syncthreads();
  y[threadIdx.x] = smem[threadIdx.x];
}
