// Into shared memory without passing through registers, and out of it in the MMA's layout.
#pragma once

#include "floats.cuh"

__device__ inline uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// How the rows of a tile lie in shared memory.
enum class Rows { kPlain, kPadded, kSwizzled };

// Starts a copy of 16 bytes.
__device__ inline void cp_async(void* to_smem, const void* from_gmem) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to_smem)),
               "l"(from_gmem)
               : "memory");
}

// The same, but zeros arrive if `wanted` is false, and then nothing is read.
__device__ inline void cp_async(void* to_smem, const void* from_gmem, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to_smem)),
               "l"(from_gmem), "r"(wanted ? 16 : 0)
               : "memory");
}

// As the first, but the bytes stay in L1 too.
__device__ inline void cp_async_through_l1(void* to_smem, const void* from_gmem) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared_address(to_smem)),
               "l"(from_gmem)
               : "memory");
}

// Closes a group of copies.
__device__ inline void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// These wait for this thread's copies, or for all but its latest groups. Other threads see the
// bytes after a barrier.
__device__ inline void cp_async_wait_all() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}
template <int kPending>
__device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// One, two or four matrices of 8 rows by 16 bytes. Lane 8i + r names row r of matrix i, and lane
// 4r + t receives word t of that row in w[i]. The transposing form turns 8x8 16-bit values over.
#define LDMATRIX(name, option)                                                             \
  __device__ inline void name(uint32_t (&w)[1], const void* row_smem) {                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" option ".shared.b16 {%0}, [%1];"          \
                 : "=r"(w[0])                                                              \
                 : "r"(shared_address(row_smem))                                           \
                 : "memory");                                                              \
  }                                                                                        \
  __device__ inline void name(uint32_t (&w)[2], const void* row_smem) {                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" option ".shared.b16 {%0,%1}, [%2];"       \
                 : "=r"(w[0]), "=r"(w[1])                                                  \
                 : "r"(shared_address(row_smem))                                           \
                 : "memory");                                                              \
  }                                                                                        \
  __device__ inline void name(uint32_t (&w)[4], const void* row_smem) {                    \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])                          \
                 : "r"(shared_address(row_smem))                                           \
                 : "memory");                                                              \
  }
LDMATRIX(ldmatrix, "")
LDMATRIX(ldmatrix_transposing, ".trans")
#undef LDMATRIX

// Loads that the compiler may not replace by keeping, or copying, the registers of an earlier one.
__device__ inline void load_again(float& first, float& second, const float* pair_smem) {
  asm volatile("ld.volatile.shared.v2.f32 {%0,%1}, [%2];"
               : "=f"(first), "=f"(second)
               : "r"(shared_address(pair_smem))
               : "memory");
}
__device__ inline uint4 load_again(const uint4* quad_smem) {
  uint4 v;
  asm volatile("ld.volatile.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(shared_address(quad_smem))
               : "memory");
  return v;
}
