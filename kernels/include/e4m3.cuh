// FP8 with four bits of exponent and three of mantissa, whose largest value is 448.
#pragma once

#include "floats.cuh"

struct e4m3 {};

// To the nearest, ties to even. What is too large becomes 448, and NaN stays NaN.
__device__ inline uint32_t e4m3_by_adding(float x) {
  const float size = fminf(fabsf(x), 448);
  // Adding a number whose last place is E4M3's step there makes the adder round.
  const float big = fmaxf(__uint_as_float(__float_as_uint(size) & 0x7f800000), 0x1p-6f) * 0x1p20f;
  const uint32_t code = __float_as_uint(__fadd_rn(__fadd_rn(size, big), -big) * 0x1p-120f) >> 20;
  return isnan(x) ? 0x7f : code | (__float_as_uint(x) >> 24 & 0x80);
}

// Four values, the first in the lowest byte. The instruction came with sm_89.
__device__ inline uint32_t pack(e4m3, float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 890 && !PORTABLE
  uint32_t word;
  asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      " cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
      : "=r"(word)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return word;
#else
  return e4m3_by_adding(a) | e4m3_by_adding(b) << 8 | e4m3_by_adding(c) << 16 |
         e4m3_by_adding(d) << 24;
#endif
}

// Two of a word's four values in float16, exactly 2^8 too small. A NaN does not survive.
__device__ inline uint32_t widened(uint32_t word, int half) {
  const uint32_t high_bytes = __byte_perm(word, 0, half ? 0x3424 : 0x1404);
  return (high_bytes & 0x80008000) | (high_bytes >> 1 & 0x3f803f80);
}
