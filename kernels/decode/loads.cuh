// Ways to load what is read only once. They differ in what the caches do with it.
#pragma once

#include "floats.cuh"

enum class Load {
  kPlain,
  kEvictFirst,  // __ldcs: it is the first to leave L1 and L2
  kPastL1,      // it takes no room in L1 from the activations
  kPastL1Wide,  // and L2 fetches the 256 bytes around it
};

template <Load kLoad>
__device__ uint4 load_quad(const uint4* gmem) {
  if constexpr (kLoad == Load::kPastL1) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(gmem)
                 : "memory");
    return v;
  } else if constexpr (kLoad == Load::kPastL1Wide) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(gmem)
                 : "memory");
    return v;
  } else {
    return kLoad == Load::kEvictFirst ? __ldcs(gmem) : *gmem;
  }
}

// To save registers the compiler moves each load down to its first use, and the warp then waits for
// one after another. No load can be moved past this.
__device__ inline void keep_loads_together() {
  __syncwarp();
}

__device__ inline uint32_t word_of(const uint4& quad, int w) {
  return w == 0 ? quad.x : w == 1 ? quad.y : w == 2 ? quad.z : quad.w;
}
