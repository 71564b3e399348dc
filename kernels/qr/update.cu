// A panel's 32 reflectors, applied at once to the columns C on its right: C -= V T^T V^T C.
// A thread block takes 64 of those columns, and a warp 16. They lie in rows of shared memory, so
// the three products are transposed: W = C^T V, then W = W T, and then C^T -= W V^T.
#include "products.cuh"
#include "reflector.cuh"

constexpr int kColumns = 64, kWarps = 4;
using Row = float[36];  // with four to spare, a fragment's 8 rows of 4 values fall in 32 banks

template <class Product>
__device__ void update(const Batch& batch) {
  __shared__ Row v_smem[kPanel], all_c_smem[kColumns], all_w_smem[kColumns];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, n = batch.n;
  const int across = (n - batch.first - kPanel + kColumns - 1) / kColumns;
  const int matrix = blockIdx.x / across;
  const int left = batch.first + kPanel + blockIdx.x % across * kColumns + 16 * warp;
  Row *c_smem = all_c_smem + 16 * warp, *w_smem = all_w_smem + 16 * warp;

  // 32 rows of V and of C. Where V has its ones and zeros, the matrix holds R. Past an edge, the
  // last row or column is read again: it meets a zero of V, or is not stored.
  float* a = batch.column(matrix, 0);
  float next_v[kPanel / kWarps], next_c[16];
  const auto fetch_rows = [&](int top) {
    const int row = top + lane;
    const float* in_row = a + min(row, n - 1);
#pragma unroll
    for (int i = 0; i < kPanel / kWarps; ++i) {
      next_v[i] = in_row[uint32_t((batch.first + kWarps * i + warp) * n)];
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) next_c[i] = in_row[uint32_t(min(left + i, n - 1) * n)];
  };
  // The fetched rows go to shared memory, and the next are on their way while those are used.
  const auto load_rows = [&](int top, int next) {
    const int row = top + lane;
    __syncthreads();  // all have finished with the rows before
#pragma unroll
    for (int i = 0; i < kPanel / kWarps; ++i) {
      const int k = batch.first + kWarps * i + warp;
      v_smem[kWarps * i + warp][lane] = row > k && row < n ? next_v[i] : row == k;
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) c_smem[i][lane] = next_c[i];
    fetch_rows(next);
    __syncthreads();
  };
  const auto keep = [&](Accumulators& acc) {
    __syncwarp();
    acc.for_each([&](int i, int j, float value) { w_smem[i][j] = value; });
    __syncwarp();
  };
  const auto c = [&](int i, int row) { return c_smem[i][row]; };
  const auto w = [&](int i, int k) { return w_smem[i][k]; };

  Accumulators dots, weights;
  const int last = (n - 1) / 32 * 32;
  fetch_rows(batch.first);
#pragma unroll 1
  for (int top = batch.first; top <= last; top += 32) {
    load_rows(top, top < last ? top + 32 : top - 32);
    Product::add(dots, c, [&](int row, int k) { return v_smem[k][row]; });
  }
  keep(dots);
  const float* t = batch.t + int64_t(matrix) * kPanel * kPanel;
  Product::add(weights, w, [&](int k, int j) { return t[kPanel * k + j]; });
  keep(weights);
  // On the way back up, the rows that were read last are the likeliest to be still in L2.
#pragma unroll 1
  for (int top = last; top >= batch.first; top -= 32) {
    if (top < last) load_rows(top, max(top - 32, batch.first));
    Accumulators change;
    Product::add(change, w, [&](int k, int row) { return v_smem[k][row]; });
    change.for_each([&](int i, int row, float value) { c_smem[i][row] -= value; });
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (top + lane < n && left + i < n) a[uint32_t((left + i) * n + top + lane)] = c(i, lane);
    }
  }
}

#define UPDATE_KERNEL(name, Product)                                                     \
  extern "C" __global__ void __launch_bounds__(32 * kWarps, 4) name(const Batch batch) { \
    update<Product>(batch);                                                              \
  }
UPDATE_KERNEL(qr_update_ffma, Ffma)
UPDATE_KERNEL(qr_update_tf32, Tf32<1>)
UPDATE_KERNEL(qr_update_3xtf32, Tf32<3>)
