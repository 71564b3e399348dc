// A copy of x with a row for each pair, in the sorted order. A segment's rows are then neighbors,
// which TMA can fetch as one box.
#include "pdl.cuh"
#include "routing.cuh"

// A thread block to each row. Rows are counted in chunks of 16 bytes.
extern "C" __global__ void gather_rows(const Routing routing, const uint4* x, uint4* gathered,
                                       int64_t stride, int chunks) {
  pdl_wait_and_launch_dependents();
  const uint4* from = x + routing.row_of_x(routing.order[blockIdx.x]) * stride;
  uint4* to = gathered + int64_t(blockIdx.x) * chunks;
#pragma unroll 1
  for (int chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x) to[chunk] = from[chunk];
}
