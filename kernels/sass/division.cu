// One operation to a kernel, so that its whole
// cost is in view.

using u32 = unsigned;
using u64 = unsigned long long;

#define ONCE(name, T, result)                  \
  extern "C" __global__ void name(T* x, T d) { \
    T v = x[threadIdx.x];                      \
    x[threadIdx.x] = result;                   \
  }

ONCE(divide_u32_by_7, u32, v / 7)
ONCE(divide_u32, u32, v / d)
ONCE(divide_u64, u64, v / d)
ONCE(divide_f32, float, v / d)
ONCE(divide_f32_fast, float, __fdividef(v, d))
ONCE(divide_f64, double, v / d)
ONCE(math_sqrtf, float, sqrtf(v))
ONCE(math_expf, float, expf(v))
ONCE(math_expf_fast, float, __expf(v))
ONCE(math_log2f, float, log2f(v))
ONCE(math_log2f_fast, float, __log2f(v))
ONCE(math_sinf, float, sinf(v))
ONCE(math_sinf_fast, float, __sinf(v))
ONCE(literal_float, float, v * 0.1f)
ONCE(literal_double, float, v * 0.1)

// For timing: `repeats` results, added up. Adding
// `zero` hides from the compiler that they are
// all the same.
#define REPEAT(name, T, result)                  \
  extern "C" __global__ void name(               \
      const T* x, T* y, T d, T zero,             \
      int repeats) {                             \
    int i = blockIdx.x * 256 + threadIdx.x;      \
    T v = x[i], sum = 0;                         \
    _Pragma("unroll 4") for (int r = 0;          \
                             r < repeats; ++r) { \
      sum += result;                             \
      v += zero, d += zero;                      \
    }                                            \
    y[i] = sum;                                  \
  }

REPEAT(timed_u32_by_7, u32, v / 7)
REPEAT(timed_u32, u32, v / d)
REPEAT(timed_u64, u64, v / d)
REPEAT(timed_f32, float, v / d)
REPEAT(timed_f32_fast, float, __fdividef(v, d))
REPEAT(timed_sinf, float, sinf(v))
REPEAT(timed_sinf_fast, float, __sinf(v))
REPEAT(timed_literal_float, float, v * 0.1f)
REPEAT(timed_literal_double, float,
       float(v * 0.1))
