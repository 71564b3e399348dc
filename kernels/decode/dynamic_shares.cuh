// A lane's share of a tile of the default cache, in each format. Like `Share`, each gives pairs of
// bfloat16 for the MMA's A, as the sum of `kTerms` terms.
#pragma once

#include "attend.cuh"
#include "dynamic_cache.cuh"

template <class Codes>
struct Operands;

template <>
struct Operands<Tile> {
  static constexpr int kTerms = 1;
  Share share;

  __device__ static Operands of(const Tile& tile) { return {Share::of<Load::kPastL1Wide>(tile)}; }
  __device__ Pairs key(int r, int i, int) const { return share.key(r, i); }
  __device__ Pairs value(int r, int i, int) const { return share.value(r, i); }
};

template <>
struct Operands<PlainTile<uint8_t>> {
  static constexpr int kTerms = 1;
  uint4 keys[Tile::kWords], values[Tile::kWords];

  __device__ static Operands of(const PlainTile<uint8_t>& tile) {
    const auto load = [](const void* gmem) {
      return load_quad<Load::kPastL1Wide>(static_cast<const uint4*>(gmem));
    };
    Operands share;
#pragma unroll
    for (int i = 0; i < Tile::kWords; ++i) share.keys[i] = load(tile.keys[i][threadIdx.x % 32]);
#pragma unroll
    for (int i = 0; i < Tile::kWords; ++i) share.values[i] = load(tile.values[i][threadIdx.x % 32]);
    return share;
  }

  // With its sign at bit 15 and the rest at bits 10..4, an E4M3 is a bfloat16, 2^120 too small. A
  // selector of 8 or more makes `prmt` fill a byte with its sign, which survives the shift.
  __device__ static Pairs widen(const uint4& quad, int r) {
    Pairs wide;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      uint32_t signed_bytes;
      asm("prmt.b32 %0, %1, 0, %2;"
          : "=r"(signed_bytes)
          : "r"(word_of(quad, 2 * r + p / 2)), "r"(p % 2 ? 0xb3a2 : 0x9180));
      wide.pairs[p] =
          bf16x2::mul(signed_bytes << 4 & 0x87f087f0, bf16x2::both(0x1p120f / kFp8Gain));
    }
    return wide;
  }
  __device__ Pairs key(int r, int i, int) const { return widen(keys[i], r); }
  __device__ Pairs value(int r, int i, int) const { return widen(values[i], r); }
};

// Two floats as a pair of bfloat16: term 0 is the nearest, and term 1 is what that leaves.
__device__ inline uint32_t term_of(float a, float b, int term) {
  const uint32_t near = pack(bf16{}, a, b);
  if (term == 0) return near;
  return pack(bf16{}, a - __uint_as_float(near << 16), b - __uint_as_float(near & 0xffff0000));
}

// A warp reads at most one such tile, and it is too large to hold: it loads as it goes.
template <>
struct Operands<PlainTile<f16>> {
  static constexpr int kTerms = 2;
  const PlainTile<f16>* tile;

  __device__ static Operands of(const PlainTile<f16>& tile) { return {&tile}; }
  __device__ static Pairs split(const f16 (&eight)[8], int term) {
    const uint4 quad = *reinterpret_cast<const uint4*>(eight);
    Pairs pairs;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const f16 low = {uint16_t(word_of(quad, p))}, high = {uint16_t(word_of(quad, p) >> 16)};
      pairs.pairs[p] = term_of(to_float(low) / kHalfGain, to_float(high) / kHalfGain, term);
    }
    return pairs;
  }
  __device__ Pairs key(int r, int i, int term) const {
    return split(tile->keys[i][threadIdx.x % 32][r], term);
  }
  __device__ Pairs value(int r, int i, int term) const {
    return split(tile->values[i][threadIdx.x % 32][r], term);
  }
};

// The codes, and the `Token`s of rows g and g + 8 as two words.
template <class Codes>
struct ScaledShare {
  Operands<Codes> codes;
  uint2 tokens;

  __device__ uint32_t token(int r) const { return r ? tokens.y : tokens.x; }
  __device__ float offset(int r) const { return __uint_as_float(token(r) << 16); }
  __device__ float key_scale(int r) const { return power_of_two(token(r) >> 16 & 0xff); }
  __device__ float value_scale(int r) const { return power_of_two(token(r) >> 24); }
};

template <class Codes>
__device__ ScaledShare<Codes> load_share(const ScaledTile<Codes>& tile) {
  return {Operands<Codes>::of(tile.codes),
          *reinterpret_cast<const uint2*>(tile.tokens[threadIdx.x % 32 / 4])};
}
