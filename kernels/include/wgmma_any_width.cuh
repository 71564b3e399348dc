// wgmma on 16-bit values in all its forms, with any multiple of 8 as its N. A kernel says
// WGMMA_OF_WIDTH(n) for the one that it needs.
#pragma once

#include "wgmma.cuh"

// Whether an operand's M or N runs along memory. Only the 16-bit types have that form.
template <bool kA, bool kB>
struct Transposed {};

// PTX wants every register of the sums by name, and each eight columns bring four. They are
// operands 7 and up, so that the others have the same numbers at every width.
#define UP_TO_8(F)
#define UP_TO_16(F) UP_TO_8(F) F(11, 12, 13, 14)
#define UP_TO_24(F) UP_TO_16(F) F(15, 16, 17, 18)
#define UP_TO_32(F) UP_TO_24(F) F(19, 20, 21, 22)
#define UP_TO_40(F) UP_TO_32(F) F(23, 24, 25, 26)
#define UP_TO_48(F) UP_TO_40(F) F(27, 28, 29, 30)
#define UP_TO_56(F) UP_TO_48(F) F(31, 32, 33, 34)
#define UP_TO_64(F) UP_TO_56(F) F(35, 36, 37, 38)
#define UP_TO_72(F) UP_TO_64(F) F(39, 40, 41, 42)
#define UP_TO_80(F) UP_TO_72(F) F(43, 44, 45, 46)
#define UP_TO_88(F) UP_TO_80(F) F(47, 48, 49, 50)
#define UP_TO_96(F) UP_TO_88(F) F(51, 52, 53, 54)
#define UP_TO_104(F) UP_TO_96(F) F(55, 56, 57, 58)
#define UP_TO_112(F) UP_TO_104(F) F(59, 60, 61, 62)
#define UP_TO_120(F) UP_TO_112(F) F(63, 64, 65, 66)
#define UP_TO_128(F) UP_TO_120(F) F(67, 68, 69, 70)
#define UP_TO_136(F) UP_TO_128(F) F(71, 72, 73, 74)
#define UP_TO_144(F) UP_TO_136(F) F(75, 76, 77, 78)
#define UP_TO_152(F) UP_TO_144(F) F(79, 80, 81, 82)
#define UP_TO_160(F) UP_TO_152(F) F(83, 84, 85, 86)
#define UP_TO_168(F) UP_TO_160(F) F(87, 88, 89, 90)
#define UP_TO_176(F) UP_TO_168(F) F(91, 92, 93, 94)
#define UP_TO_184(F) UP_TO_176(F) F(95, 96, 97, 98)
#define UP_TO_192(F) UP_TO_184(F) F(99, 100, 101, 102)
#define UP_TO_200(F) UP_TO_192(F) F(103, 104, 105, 106)
#define UP_TO_208(F) UP_TO_200(F) F(107, 108, 109, 110)
#define UP_TO_216(F) UP_TO_208(F) F(111, 112, 113, 114)
#define UP_TO_224(F) UP_TO_216(F) F(115, 116, 117, 118)
#define UP_TO_232(F) UP_TO_224(F) F(119, 120, 121, 122)
#define UP_TO_240(F) UP_TO_232(F) F(123, 124, 125, 126)
#define UP_TO_248(F) UP_TO_240(F) F(127, 128, 129, 130)
#define UP_TO_256(F) UP_TO_248(F) F(131, 132, 133, 134)

#define NAMES_OF(a, b, c, d) ",%" #a ",%" #b ",%" #c ",%" #d
#define SUMS_OF(first, ...) , FOUR("+f", first - 7)

// Operands 0 to 3 are A in registers, and 4 is A as a descriptor. An instruction names one of them.
#define ANY_WIDTH(n, T, a_names, transposes)                                                       \
  asm volatile(                                                                                    \
      "{ .reg .pred p; setp.ne.b32 p, %6, 0; wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." #T   \
      "." #T " {%7,%8,%9,%10" UP_TO_##n(NAMES_OF) "}, " a_names ", %5, p, 1, 1, " transposes "; }" \
      : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]), "+l"(a), "+l"(b), "+r"(adds),              \
        FOUR("+f", 0) UP_TO_##n(SUMS_OF))

// d = a * b, plus d if `add`. A is a descriptor, or lies in registers as mma.sync has it. Until the
// wait for its group, those must not be written. Make such an A anew on each trip of a loop: NVRTC
// 13.0 once reused the registers of one that was made before the loop, after the first trip.
#define BOTH_FORMS(n, T)                                                                           \
  template <bool kA, bool kB>                                                                      \
  __device__ void wgmma(T, Columns<n>, Transposed<kA, kB>, float* d, uint64_t a, uint64_t b,       \
                        bool add) {                                                                \
    uint32_t w[4] = {}, adds = add;                                                                \
    if constexpr (kA && kB) ANY_WIDTH(n, T, "%4", "1, 1");                                         \
    if constexpr (kA && !kB) ANY_WIDTH(n, T, "%4", "1, 0");                                        \
    if constexpr (!kA && kB) ANY_WIDTH(n, T, "%4", "0, 1");                                        \
    if constexpr (!kA && !kB) ANY_WIDTH(n, T, "%4", "0, 0");                                       \
  }                                                                                                \
  template <bool kB>                                                                               \
  __device__ void wgmma(T, Columns<n>, Transposed<false, kB>, float* d, const uint32_t (&from)[4], \
                        uint64_t b, bool add) {                                                    \
    uint32_t w[4] = {from[0], from[1], from[2], from[3]}, adds = add;                              \
    uint64_t a = 0;                                                                                \
    if constexpr (kB) ANY_WIDTH(n, T, "{%0,%1,%2,%3}", "1");                                       \
    if constexpr (!kB) ANY_WIDTH(n, T, "{%0,%1,%2,%3}", "0");                                      \
  }
#define WGMMA_OF_WIDTH(n) BOTH_FORMS(n, f16) BOTH_FORMS(n, bf16)
