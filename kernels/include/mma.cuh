// The tensor cores' mma.sync, in the forms that every GPU from sm_80 on takes. All are m16n8, and
// d += a * b. The first argument only names the type of A and B.
#pragma once

#include "floats.cuh"

struct s8 {};
struct s4 {};

// With four registers of A and two of B, K is 32 bytes long. With two and one, it is 16.
#define MMA(T, Sum, sum, R, long_k, short_k)                                                  \
  __device__ inline void mma(T, Sum(&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) { \
    asm volatile("mma.sync.aligned.m16n8" long_k ".row.col." sum "." #T "." #T "." sum        \
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                     \
                 : R(d[0]), R(d[1]), R(d[2]), R(d[3])                                         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));         \
  }                                                                                           \
  __device__ inline void mma(T, Sum(&d)[4], const uint32_t (&a)[2], const uint32_t (&b)[1]) { \
    asm volatile("mma.sync.aligned.m16n8" short_k ".row.col." sum "." #T "." #T "." sum       \
                 " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"                              \
                 : R(d[0]), R(d[1]), R(d[2]), R(d[3])                                         \
                 : "r"(a[0]), "r"(a[1]), "r"(b[0]));                                          \
  }
MMA(f16, float, "f32", "+f", "k16", "k8")
MMA(bf16, float, "f32", "+f", "k16", "k8")
MMA(s8, int, "s32", "+r", "k32", "k16")
MMA(s4, int, "s32", "+r", "k64", "k32")
#undef MMA

// Four sums in float16, two to a register.
struct HalfAccumulators {
  uint32_t pairs[2];
  __device__ float operator[](int i) const {
    return to_float(f16{uint16_t(pairs[i / 2] >> i % 2 * 16)});
  }
};
__device__ inline void mma(f16, HalfAccumulators& d, const uint32_t (&a)[4],
                           const uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
      : "+r"(d.pairs[0]), "+r"(d.pairs[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Turns over an 8x8 matrix of which lane 4g + t holds columns 2t and 2t + 1 of row g.
__device__ inline uint32_t transposed(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}
