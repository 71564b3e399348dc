// The order in which thread blocks take their work.
#pragma once

#include "floats.cuh"

// A thread block's head, and its block of queries, counted from the last: causal ones work
// longest. Heads go in sixteens, whose tiles stay in L2.
__device__ inline int2 longest_first(uint32_t index, int heads, int blocks) {
  const int first_head = index / blocks / 16 * 16, together = min(heads - first_head, 16);
  const int place = index - first_head * blocks;
  return {first_head + place % together, place / together};
}

// Its head and its first query.
template <class Problem>
__device__ int2 find_block(const Problem& p, int rows) {
  const int blocks = (p.mask.queries + rows - 1) / rows;
  const auto [head, from_last] = longest_first(blockIdx.x, p.heads, blocks);
  return {head, (blocks - 1 - from_last) * rows};
}
