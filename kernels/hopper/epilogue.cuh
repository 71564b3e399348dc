// C leaves through the copy engine too, so that the next tile's products need not wait for it.
#pragma once

#include "operands.cuh"

// A warp's own buffers, each for 128 bytes of its 16 rows. So no warp waits for another.
template <int kBuffers>
struct Outbox {
  static constexpr int kColumns = 128 / sizeof(Out);
  Swizzled<16, 128> buffers[kBuffers];

  template <class Pair = decltype(pair_of(nullptr))>
  __device__ static void fill(Swizzled<16, 128>& buffer, const Sum* sums) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < 4; ++j) {  // 32 bytes of each row
      if constexpr (sizeof(Pair) == 4) {
        const Sum* s = sums + 8 * j;
        const Pair w[4] = {pair_of(s), pair_of(s + 2), pair_of(s + 4), pair_of(s + 6)};
        stmatrix(buffer.at(lane % 16, 32 * j + lane / 16 * 16), w);
      } else {
        for (int r = 0; r < 2; ++r) {
          char* to = buffer.at(lane / 4 + 8 * r, 32 * j + lane % 4 * 8);
          *reinterpret_cast<Pair*>(to) = pair_of(sums + 4 * j + 2 * r);
        }
      }
    }
  }

  template <int kCount>
  __device__ void send(const Operands& p, int row, int column, const Sum (&sums)[kCount]) {
    constexpr int kBoxes = 2 * kCount / kColumns;
    static_assert(kBoxes % kBuffers == 0, "each tile must start at the first buffer");
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      wait_for_stores<kBuffers - 1>();
      __syncwarp();
      fill(buffers[box % kBuffers], sums + box * kColumns / 2);
      fence_for_async();
      __syncwarp();
      if (elected())
        store_box(p.c, row, column * sizeof(Out) + 128 * box, &buffers[box % kBuffers]);
    }
  }
};
