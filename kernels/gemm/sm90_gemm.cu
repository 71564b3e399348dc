// The top of the ladder, with tiles that suit the size.
#include "sm90_warp_specialized.cuh"

#ifndef BLOCK_M
#define BLOCK_M 128
#define BLOCK_N 256
#define STAGES 4
#define CLUSTER 2
#define BAND 8
#define BUFFERS 2  // of each warp, for C. With none it is stored from registers.
#define HELD 4     // boxes of C that wait in registers for the next tile
#endif

struct Tuned : Chosen {
  static constexpr int kBlockM = BLOCK_M, kBlockN = BLOCK_N, kStages = STAGES;
  static constexpr int kCluster = CLUSTER, kRasterGroup = BAND, kBuffers = BUFFERS, kHeld = HELD;
  static constexpr bool kPersistent = true;
};

#if MN_MAJOR_A || MN_MAJOR_B || SPLIT_K
#include "sm90_any_layout.cuh"
WGMMA_OF_WIDTH(BLOCK_N)
template <class C>
using AnyLayout = WarpSpecialized<C, AnyTiles<C>, Either<sizeof(In) == 2, AnyWgmma<C>, ByWgmma<C>>>;
HOPPER_GEMM(hopper_gemm, AnyLayout, Tuned)
#else
HOPPER_GEMM(hopper_gemm, WarpSpecialized, Tuned)
#endif
