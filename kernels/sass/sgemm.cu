// C = A * B in float32, for row-major squares
// whose side n is a power of two, from 128 up.

// The row and column of this thread block's tile.
__device__ int2 corner(int n, int side) {
  int first = blockIdx.x * side;
  return {(first >> __ffs(n) - 1) * side,
          first & n - 1};
}

// A thread to each value of C.
extern "C" __global__ void
sgemm_naive(const float* __restrict__ a,
            const float* __restrict__ b, float* c,
            int n) {
  auto [row, column] = corner(n, 16);
  row += threadIdx.x / 16;
  column += threadIdx.x % 16;
  float sum = 0;
#pragma unroll 4
  for (int k = 0; k < n; ++k)
    sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

// The same, through tiles in shared memory.
extern "C" __global__ void
sgemm_shared(const float* __restrict__ a,
             const float* __restrict__ b,
             float* c, int n) {
  __shared__ float a_smem[16][16], b_smem[16][16];
  int i = threadIdx.x / 16, j = threadIdx.x % 16;
  auto [row, column] = corner(n, 16);
  row += i, column += j;
  float sum = 0;
#pragma unroll 1
  for (int first = 0; first < n; first += 16) {
    a_smem[i][j] = a[row * n + first + j];
    b_smem[i][j] = b[(first + i) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k)
      sum += a_smem[i][k] * b_smem[k][j];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

// 128 rows and columns, by 8 of K. A is stored
// turned over, so that four rows are one load.
struct alignas(16) Tiles {
  float a[8][128 + 4], b[8][128];

  __device__ void fill(float4 of_a, float4 of_b) {
    int i = threadIdx.x / 2,
        k = threadIdx.x % 2 * 4;
    a[k][i] = of_a.x, a[k + 1][i] = of_a.y;
    a[k + 2][i] = of_a.z, a[k + 3][i] = of_a.w;
    ((float4*)b)[threadIdx.x] = of_b;
  }

  // Rows i.. and i + 64.., four of each, by
  // columns likewise.
  __device__ void
  add(float (&sums)[8][8], int i, int j) const {
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      float4 as[2] = {*(float4*)&a[k][i],
                      *(float4*)&a[k][i + 64]};
      float4 bs[2] = {*(float4*)&b[k][j],
                      *(float4*)&b[k][j + 64]};
#pragma unroll
      for (int s = 0; s < 64; ++s)
        sums[s / 8][s % 8] +=
            ((float*)as)[s / 8] *
            ((float*)bs)[s % 8];
    }
  }
};

// A thread to 8 x 8 values of C. The next tiles
// are loaded while these are multiplied.
extern "C" __global__ void
__launch_bounds__(256, 2)
    sgemm_registers(const float* __restrict__ a,
                    const float* __restrict__ b,
                    float* c, int n) {
  __shared__ Tiles smem[2];
  auto [row, column] = corner(n, 128);
  int t = threadIdx.x, warp = t / 32;
  // A warp is 4 x 8 threads.
  int i = warp / 2 * 16 + t % 32 / 8 * 4;
  int j = warp % 2 * 32 + t % 8 * 4;
  a += (row + t / 2) * n + t % 2 * 4;
  b += warp * n + column + t % 32 * 4;
  float4 next_a = *(float4*)a,
         next_b = *(float4*)b;
  float sums[8][8] = {};
#pragma unroll 1
  for (int step = 1; step <= n / 8; ++step) {
    smem[step % 2].fill(next_a, next_b);
    __syncthreads();
    if (step < n / 8) {
      next_a = *(float4*)(a += 8);
      next_b = *(float4*)(b += 8 * n);
    }
    smem[step % 2].add(sums, i, j);
  }
  c += (row + i) * n + column + j;
#pragma unroll
  for (int s = 0; s < 16; ++s) {
    int r = s / 2, half = s % 2;
    float* four = &sums[r][4 * half];
    *(float4*)&c[(r / 4 * 64 + r % 4) * n +
                 64 * half] = {four[0], four[1],
                               four[2], four[3]};
  }
}
