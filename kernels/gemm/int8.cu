// What an INT8 layer needs around its product: quantizing the rows of A, and rescaling the sums.
#include "eight.cuh"

// A warp to a row of float16, whose length is a multiple of 8. The largest magnitude becomes 127.
extern "C" __global__ void quantize_rows(const f16* x, uint2* codes, float* scales, int64_t rows,
                                         int64_t k) {
  const int64_t row = thread_index() / 32;
  if (row >= rows) return;
  float amax = 0;
#pragma unroll 4
  for (int i = threadIdx.x % 32 * 8; i < k; i += 256) {
    amax = max_magnitude(amax, amax_of(load_eight(x + row * k + i)));
  }
  amax = amax_across<32>(amax);
  const float inverse = amax > 0 ? 127 / amax : 0;
  if (threadIdx.x % 32 == 0) scales[row] = amax / 127;
#pragma unroll 4
  for (int i = threadIdx.x % 32 * 8; i < k; i += 256) {
    codes[(row * k + i) / 8] = to_int8(load_eight(x + row * k + i), inverse);
  }
}

// A thread to four sums of a row, whose length is a multiple of 4.
extern "C" __global__ void rescale_sums(const int4* sums, const float* row_scales,
                                        const float4* column_scales, uint2* out, int64_t rows,
                                        int64_t n) {
  const int64_t i = thread_index(), row = i / (n / 4);
  if (row >= rows) return;
  const int4 s = sums[i];
  const float4 c = column_scales[i % (n / 4)];
  const float r = row_scales[row];
  out[i] = {pack(f16{}, s.x * r * c.x, s.y * r * c.y), pack(f16{}, s.z * r * c.z, s.w * r * c.w)};
}
