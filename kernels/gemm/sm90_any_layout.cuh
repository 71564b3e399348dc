// The stages and MMAs of the Hopper GEMM for any layout of A and B, and for a part of K.
#pragma once

#include "sm90_mma.cuh"
#include "split_k.cuh"
#include "wgmma_any_width.cuh"

// How one operand's tile gets into shared memory, and how wgmma finds it there. kSharers thread
// blocks want the same tile, and each fetches its share for all.
template <int kRows, int kSharers>
struct Operand {
  using Tile = Swizzled<kRows, 128>;

  __device__ static int rank() { return blockIdx.x % kSharers; }
  __device__ static void fetch(void* to_smem, const TensorMap& map, int row, int byte,
                               Barrier& full) {
    if constexpr (kSharers == 1) {
      load_box(to_smem, map, row, byte, full);
    } else {
      load_box(to_smem, map, row, byte, full, (1 << kSharers) - 1);
    }
  }
};

// K runs along memory. A line of 128 bytes is one row's values for a whole step of K.
template <int kRows, int kSharers>
struct KMajor : Operand<kRows, kSharers> {
  using Base = Operand<kRows, kSharers>;
  static constexpr int kAdvance = 32 / 16;  // from one wgmma to the next: along the line

  __device__ static void load(typename Base::Tile& tile, const TensorMap& map, int first, int k,
                              Barrier& full) {
    const int line = Base::rank() * (kRows / kSharers);
    Base::fetch(tile.at(line, 0), map, first + line, 128 * k, full);
  }
  __device__ static uint64_t descriptor(typename Base::Tile& tile, int row) {
    return tile.descriptor(row);
  }
};

// M or N runs along memory. A line is 64 rows' values for one K, and 64 lines make a panel.
template <int kRows, int kSharers>
struct MnMajor : Operand<kRows, kSharers> {
  using Base = Operand<kRows, kSharers>;
  static constexpr int kAdvance = 16 * 128 / 16;  // from one wgmma to the next: 16 lines down

  __device__ static void load(typename Base::Tile& tile, const TensorMap& map, int first, int k,
                              Barrier& full) {
    const int line = Base::rank() * (64 / kSharers);
#pragma unroll
    for (int panel = 0; panel < kRows / 64; ++panel) {
      const int byte = (first + 64 * panel) * sizeof(In);
      Base::fetch(tile.at(64 * panel + line, 0), map, 64 * k + line, byte, full);
    }
  }
  __device__ static uint64_t descriptor(typename Base::Tile& tile, int row) {
    constexpr uint64_t kLeadingOffset = 64 * 128 / 16;  // from one panel to the next
    return tile.descriptor(row) | kLeadingOffset << 16;
  }
};

template <class C>
struct AnyTiles : Tiles<C> {
  using A = Either<C::kMnMajorA, MnMajor<C::kBlockM, 1>, KMajor<C::kBlockM, 1>>;
  using B = Either<C::kMnMajorB, MnMajor<C::kBlockN, C::kCluster>, KMajor<C::kBlockN, C::kCluster>>;

  __device__ void load(const Operands& p, int2 corner, int k, Barrier& full) {
    if constexpr (C::kSplitK) {  // past the end of K, TMA gives zeros
      const PartOfK part(corner.x, p.part_rows);
      corner.x = part.row, k += part.index * p.depth;
    }
    full.arrive_expecting(sizeof(AnyTiles));
    A::load(this->a, p.a, corner.x, k, full);
    B::load(this->b, p.b, corner.y, k, full);
  }
};

template <class C>
struct AnyWgmma : ByWgmma<C> {
  using A = typename AnyTiles<C>::A;
  using B = typename AnyTiles<C>::B;
  using ByWgmma<C>::ByWgmma;

  __device__ void start(AnyTiles<C>& tiles, bool add) {
    const uint64_t a = A::descriptor(tiles.a, this->warp / 4 * 64), b = B::descriptor(tiles.b, 0);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      wgmma(In{}, Columns<C::kBlockN>{}, Transposed<C::kMnMajorA, C::kMnMajorB>{}, this->acc,
            a + A::kAdvance * step, b + B::kAdvance * step, add || step);
    }
    wgmma_commit();
  }
};
