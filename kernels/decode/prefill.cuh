// out = x * W^T for many rows of x, from the same packed weights as linear.cuh. W is still the
// MMA's A, unpacked in registers. But x now passes through shared memory, so that one unpacked
// weight serves a whole tile of tokens. This is what the kernels on wgmma and on mma.sync share.
#pragma once

#include "choices.cuh"
#include "routing.cuh"
#include "transposer.cuh"
#include "unpacking.cuh"

#ifndef TOKENS
#define TOKENS 64     // rows of x, for a thread block
#define WARPGROUPS 1  // that multiply
#define WARP_TILES 2  // of 16 rows of W, for each warp
#define STAGES 4
#define SPLIT_K 0
#define ROUTED 0  // for a mixture of experts, whose x has been through gather_rows.cu
#endif

using WarpMma = Unpacking<Format, Value>;
constexpr int kTokens = TOKENS, kWarpTiles = WARP_TILES, kStages = STAGES;
constexpr int kWarps = 4 * WARPGROUPS, kTiles = kWarps * kWarpTiles;
#if SPLIT_K
using Stored = float;
#else
using Stored = Value;
#endif

// With split-K, `layer.out` is the workspace that kernels/gemm/sum_parts.cu adds up.
struct Prefill {
  Layer layer;
  int parts, part_steps;
  int out_stride;  // in values
  Routing routing;
};

// A thread block's work: a tile of tokens, times kTiles tiles of W, over one part of K.
struct Work {
  int first_token, tokens, first_tile;
  int part = 0, first_step = 0, steps, expert = 0;

  __device__ static int down(const Prefill& p) {
    return ROUTED ? p.routing.segment_count : (p.layer.m + kTokens - 1) / kTokens;
  }
  __device__ static int across(const Prefill& p) {
    return (p.layer.n + 16 * kTiles - 1) / (16 * kTiles);
  }
  // The last segments can be empty.
  __device__ static bool exists(const Prefill& p, int index) {
    if (index >= p.parts * down(p) * across(p)) return false;
    return !ROUTED || p.routing.segments[index / across(p)].count > 0;
  }

  // Neighbors go through a group of eight tiles of tokens first, so that they share W and x in L2.
  __device__ Work(const Prefill& p, int index) : steps(p.part_steps) {
    if (ROUTED) {
      const Segment segment = p.routing.segments[index / across(p)];
      first_token = segment.first, tokens = segment.count, expert = segment.expert;
      first_tile = index % across(p) * kTiles;
      return;
    }
    if (SPLIT_K) {
      part = index / (down(p) * across(p)), index %= down(p) * across(p);
      first_step = part * p.part_steps, steps = min(steps, p.layer.steps - first_step);
    }
    const int top = index / across(p) / 8 * 8;
    const int height = min(down(p) - top, 8), place = index - top * across(p);
    first_token = (top + place % height) * kTokens, first_tile = place / height * kTiles;
    tokens = p.layer.m - first_token;
  }

  // Pairs that name no expert go through the last one, and their factors are NaN.
  __device__ int stored_expert(const Prefill& p) const {
    return ROUTED ? min(expert, p.routing.experts - 1) : 0;
  }
  // Among all experts' tiles. One beyond W is read from the last, and its sums are dropped.
  __device__ int stored_tile(const Prefill& p, int tile) const {
    const int tiles = (p.layer.n + 15) / 16;
    return stored_expert(p) * tiles + min(first_tile + tile, tiles - 1);
  }
};

// Of the thread block's tiles, a warp's i-th. Four warps have 64 neighboring rows of W.
__device__ inline int warps_tile(int i) {
  return i * kWarps + threadIdx.x / 32;
}

// While the kernel before still runs, each warp asks L2 for the weights of its first four steps.
__device__ inline void prefetch(const Prefill& p) {
  const Work work(p, blockIdx.x);
#pragma unroll 1
  for (int i = 0; i < min(work.steps, 4) * kWarpTiles; ++i) {
    const int64_t tile = work.stored_tile(p, warps_tile(i % kWarpTiles));
    WarpMma::prefetch(p.layer, tile * p.layer.steps + work.first_step + i / kWarpTiles);
  }
}

// For one of a warp's tiles. It is made before the main loop, so that its loads wait for nothing.
struct Epilogue {
  float factors[2];  // of the lane's rows of W, g and g + 8
  Value biases[2] = {};

  __device__ void load(const Prefill& p, const Work& work, int tile) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int n = 16 * (work.first_tile + tile) + 8 * h + threadIdx.x % 32 / 4;
      const int64_t at = int64_t(work.stored_expert(p)) * p.layer.n + min(n, p.layer.n - 1);
      factors[h] = p.layer.factors[at];
      if (ROUTED && work.expert == p.routing.experts) factors[h] = __uint_as_float(0x7fc00000);
      if (p.layer.bias && work.part == 0) biases[h] = static_cast<const Value*>(p.layer.bias)[at];
    }
  }

  __device__ void store(const Prefill& p, const Work& work, int tile, const float* acc,
                        Transposer<Stored>& transposer) const {
    const int column = 16 * (work.first_tile + tile / 4 * 4);
    const int first_row = work.part * Work::down(p) * kTokens + work.first_token;
    const auto value = [&](int i) {
      return WarpMma::finish(p.layer, acc[i]) * factors[i / 2 % 2] + to_float(biases[i / 2 % 2]);
    };
    const auto row_gmem = [&](int r) {
      const int64_t row = ROUTED ? p.routing.order[first_row + r] : first_row + r;
      return static_cast<Stored*>(p.layer.out) + row * p.out_stride + column;
    };
    transposer.store<kTokens>(work.tokens, p.out_stride - column, p.out_stride, value, row_gmem);
  }
};
