// What a router chose. A pair is one token with one of its experts: pair = token * slots + slot.
#pragma once

#include "floats.cuh"

// Pairs that have the same expert, and that one thread block takes together.
struct Segment {
  int expert, first, count;  // `first` is a place in `order`
};

struct Routing {
  const void* chosen;  // (tokens, slots)
  int* order;          // the pairs, sorted by expert. With null, each pair is its own segment.
  Segment* segments;
  int64_t token_stride, slot_stride;
  int is_int64;
  int pairs, slots, experts;
  int segment_count;  // an upper bound: the last ones can be empty
  int x_by_slot;      // whether each pair has its own row of x, or only each token

  __device__ int row_of_x(int pair) const { return x_by_slot ? pair : pair / slots; }

  __device__ const void* choice_of(int pair) const {
    const int64_t at = pair / slots * token_stride + pair % slots * slot_stride;
    return static_cast<const char*>(chosen) + at * (is_int64 ? 8 : 4);
  }

  // `experts` stands for any number that names none.
  __device__ int expert_of(int pair) const {
    const void* choice = choice_of(pair);
    const int64_t expert =
        is_int64 ? *static_cast<const int64_t*>(choice) : *static_cast<const int*>(choice);
    return expert >= 0 && expert < experts ? expert : experts;
  }
};
