// Ping-pong among the warpgroups that multiply.
#pragma once

#include "wgmma.cuh"

// A scheduler has one warp of each warpgroup. Left alone, they fall into step, and all want the
// same unit at once. So they take turns at one step, by a ping-pong barrier, and the rest of their
// work spreads out.
template <int kGroups>
struct PingPongBarrier {
  Barrier &own, &next;
  uint32_t parity;

  __device__ PingPongBarrier(Barrier* barriers_smem, int warp)
      : own(barriers_smem[warp]),
        next(barriers_smem[(warp + 4) % (4 * kGroups)]),
        parity(warp < 4) {}
  __device__ void wait() { own.wait(parity), parity ^= 1; }
  __device__ void pass() {
    if (elected()) next.arrive();
  }
  // For a tile that the warp has no part in.
  __device__ void skip() { wait(), __syncwarp(), pass(); }

  // A turn at the exponentials starts once the maxima are known.
  __device__ void take(float (&row_max)[2]) { pin(row_max), wait(), pin(row_max); }
  // It ends after kTurn sixteenths of the probabilities. The test always passes, since they have no
  // sign. It holds the signal back until that many exist: the compiler moves arithmetic across any
  // barrier.
  template <int kTurn>
  __device__ void pass_after(const uint32_t (&probabilities)[16]) {
    const bool one_lane = elected();
    uint32_t all = ~0u;
#pragma unroll
    for (int i = 0; i < kTurn; ++i) all &= probabilities[i];
    if (all != ~0u && one_lane) next.arrive();
  }
};
