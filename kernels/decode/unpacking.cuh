// One step of `Linear` with 16-bit activations: unpack the weights, and use the 16-bit tensor
// cores.
#pragma once

#include "linear.cuh"
#include "loads.cuh"
#include "mma.cuh"
#include "unpack.cuh"

template <class Format, class T>
struct Unpacking {
  using Out = T;
  static constexpr int kScaleWords = 256 / Format::kBlock;  // in a step

  struct Weights {
    uint4 codes;
    uint32_t scales;  // byte w belongs to word w
  };
  struct Inputs {
    uint4 halves[2];  // the values of x for words 0 and 1, and for words 2 and 3
  };

  __device__ static const uint32_t* scales_of(const Layer& layer, int64_t step) {
    return static_cast<const uint32_t*>(layer.scales) + step * kScaleWords +
           threadIdx.x % 32 * kScaleWords / 32;
  }
  __device__ static void prefetch(const Layer& layer, int64_t step) {
    prefetch_to_l2(layer.codes + step * 32 + threadIdx.x % 32);
    prefetch_to_l2(scales_of(layer, step));
  }
  __device__ static Weights load_weights(const Layer& layer, int64_t step) {
    return {load_quad<Load::kPastL1>(layer.codes + step * 32 + threadIdx.x % 32),
            *scales_of(layer, step)};
  }

  __device__ static Inputs load_inputs(const Layer& layer, int row, int step) {
    const T* x = static_cast<const T*>(layer.x) + row * layer.x_stride;
    Inputs inputs = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int k = 64 * step + 32 * half + threadIdx.x % 4 * 8;
      if (k < layer.k) inputs.halves[half] = *reinterpret_cast<const uint4*>(x + k);
    }
    return inputs;
  }

  __device__ static Pairs values_of(const Weights& w, int word) {
    return as_inputs(unpack(word_of(w.codes, word), multipliers_of(w, word)));
  }
  // One pair from each of four lanes' weights, in place of four pairs from one lane's.
  __device__ static Pairs values_across(const Weights (&quad)[4], int word, const LanesSlot& slot) {
    Pairs values;
#pragma unroll
    for (int p = 0; p < 4; ++p) {
      const uint32_t tiny = slot.tiny_pair(word_of(quad[p].codes, word));
      values.pairs[p] = bf16x2::mul(tiny, multipliers_of(quad[p], word));
    }
    return as_inputs(values);
  }
  __device__ static float finish(const Layer&, float sum) { return kHalf ? sum * 0x1p-12f : sum; }

  // A sum does not mind the order of K, so a lane's eight values of x fill two MMAs as they lie.
  template <int kVectors>
  __device__ static void add(float (&acc)[kVectors][4], const Weights& w,
                             const Inputs (&x)[kVectors]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Pairs upper = values_of(w, 2 * half), lower = values_of(w, 2 * half + 1);
#pragma unroll
      for (int i = 0; i < 2 * kVectors; ++i) {
        const int p = i / kVectors * 2, eight = i % kVectors;
        const uint4& b = x[eight].halves[half];
        mma(T{}, acc[eight],
            {upper.pairs[p], lower.pairs[p], upper.pairs[p + 1], lower.pairs[p + 1]},
            {word_of(b, p), word_of(b, p + 1)});
      }
    }
  }

 private:
  static constexpr bool kHalf = kIsHalf<T>;

  // For float16 the values are made 2^100 smaller. A bfloat16 then has, three places to the right,
  // the bits of a float16 that is 2^12 larger than the value.
  __device__ static uint32_t multipliers_of(const Weights& w, int word) {
    uint32_t multipliers = Format::multipliers(w.scales, word % 2);
    if constexpr (kHalf) multipliers = bf16x2::mul(multipliers, bf16x2::both(0x1p-100f));
    return bf16x2::spread(multipliers, word / 2);
  }
  __device__ static Pairs as_inputs(Pairs values) {
    if constexpr (kHalf) {
#pragma unroll
      for (uint32_t& pair : values.pairs) pair = pair * 8 - (pair & 0x80008000) * 7;
    }
    return values;
  }
};
