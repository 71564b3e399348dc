// Which keys a block of queries takes in four or eight bits, and which in 16.
// warpbook/attention/reference.py has the same rule, and gpu.py there launches the kernels.
//
// A tile is taken quantized only if the block's first query sees its last key. Its scales, and the
// statistics of the sequence's first 64 keys, then hold no token that comes after any of the rows.
#pragma once

#include "tiles16.cuh"

// The one argument of a pre-pass, and of the kernel that follows it.
struct Quantized {
  Tensor q, k, v;
  Mask mask;
  Balance* balances;  // one for each head of K
  void* tiles;
  uint32_t* out;
  int tile_count;  // room for so many, for each head of K
  int heads;       // of Q, counted through the batch
  int group;       // heads of Q to one of K and V
  int dim;
  float scale;  // takes a score to a logit in base 2
};

// Quantized tiles of kTile keys start after a sequence's first kExactKeys visible ones.
template <int kTile, int kExactKeys>
struct Tiling {
  static constexpr int kLength = kTile, kExact = kExactKeys;

  __device__ static int first_key(const SequenceMask& mask, int tile) {
    return mask.start + kExactKeys + tile * kTile;
  }
  // How many tiles lie wholly before this key.
  __device__ static int before(const SequenceMask& mask, int key) {
    return max(key - first_key(mask, 0), 0) / kTile;
  }
};

// Some neighboring queries of one head.
template <class Tiles>
struct QueryBlock {
  SequenceMask mask;
  int head, kv_head;
  int first_query, last_query;

  __device__ QueryBlock(const Quantized& p, const SequenceMask& mask, int head, int kv_head,
                        int first_query, int rows)
      : mask(mask),
        head(head),
        kv_head(kv_head),
        first_query(first_query),
        last_query(min(first_query + rows, p.mask.queries) - 1) {}
  __device__ QueryBlock(const Quantized& p, int head, int first_query, int rows)
      : QueryBlock(p, p.mask.of(head / p.q.heads), head, head / p.group, first_query, rows) {}

  // The quantized tiles that it takes. Only a window can hide a part of one from some rows.
  __device__ int first_tile() const { return Tiles::before(mask, mask.first_seen(first_query)); }
  __device__ int end_tile() const { return Tiles::before(mask, mask.end_of_seen(first_query)); }
  __device__ int end_of_cut_tiles() const {
    return Tiles::before(mask, mask.first_seen(last_query) + Tiles::kLength - 1);
  }

  // The key itself if it is taken in 16 bits, or else the next that is.
  __device__ int exact_from(int key) const {
    return key < Tiles::first_key(mask, 0) ? key : max(key, Tiles::first_key(mask, end_tile()));
  }
  __device__ int first_exact() const {
    const int from = mask.first_seen(first_query);
    return exact_from(from - (from - mask.start) % kKeys);
  }

  // Of the 64 keys from this one on: whether it takes them in 16 bits, and whether a row misses
  // some.
  __device__ bool takes_exact(int key) const {
    return key >= first_exact() && key < mask.end_of_seen(last_query) && exact_from(key) == key;
  }
  __device__ bool is_cut(int key) const {
    return key < mask.first_seen(last_query) || key + kKeys > mask.end_of_seen(first_query);
  }
};
