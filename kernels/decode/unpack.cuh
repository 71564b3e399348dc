// FP4 whose bits were put in place beforehand, so that few instructions turn it into bfloat16.
// warpbook/decode/bits.py does the placing.
//
// A code with its sign at bit 15 and the rest at bits 8..6 is a bfloat16, 2^126 too small. Each
// half of a word holds four codes, a to d. Capitals are the signs:
//
//   bit   15 14 13 12 11 10  9  8  7  6  5  4  3  2  1  0
//          A d1 d0  B  D d2  C a2 a1 a0 b2 b1 b0 c2 c1 c0
#pragma once

#include "floats.cuh"

// Code `slot` of both halves. The last one lies in the gaps, and one multiply gathers its bits.
__device__ inline uint32_t tiny_pair(uint32_t word, int slot) {
  const uint32_t moved = slot < 3 ? word << 3 * slot : (word >> 7 & 0x00d800d8) * 0x821;
  return moved & 0x81c081c0;
}

// The same for a slot that differs from lane to lane: four instructions, whichever it is.
struct LanesSlot {
  uint32_t shift, mask, factor;
  __device__ LanesSlot(int slot)
      : shift(slot < 3 ? 0 : 7),
        mask(slot < 3 ? ~0u : 0x00d800d8),
        factor(slot < 3 ? 1 << 3 * slot : 0x821) {}
  __device__ uint32_t tiny_pair(uint32_t word) const {
    return (word >> shift & mask) * factor & 0x81c081c0;
  }
};

// The way back, for one half.
__device__ inline uint32_t placed(uint32_t code, int slot) {
  if (slot < 3) return ((code & 8) << 12 | (code & 7) << 6) >> 3 * slot;
  return (code & 3) << 13 | (code & 12) << 8;
}

// A scale is a byte of the bfloat16 that a tiny code is multiplied by. These give the multipliers
// of bytes `odd` and `odd + 2`, side by side.
struct Mxfp4Bytes {  // the exponent
  static constexpr int kBlock = 32;
  __device__ static uint32_t multipliers(uint32_t bytes, int odd) {
    return (odd ? bytes >> 1 : bytes << 7) & 0x7f807f80;
  }
};
struct Nvfp4Bytes {  // five bits of the exponent, whose other three are set, and three of mantissa
  static constexpr int kBlock = 16;
  __device__ static uint32_t multipliers(uint32_t bytes, int odd) {
    return ((odd ? bytes >> 4 : bytes << 4) & 0x0ff00ff0) | 0x70007000;
  }
};

// Eight values, exact in bfloat16.
struct Pairs {
  uint32_t pairs[4];
};
__device__ inline Pairs unpack(uint32_t word, uint32_t multipliers) {
  Pairs values;
#pragma unroll
  for (int p = 0; p < 4; ++p) values.pairs[p] = bf16x2::mul(tiny_pair(word, p), multipliers);
  return values;
}

template <class T>
constexpr bool kIsHalf = false;
template <>
constexpr bool kIsHalf<f16> = true;
