// What a call chooses, as compile-time switches. The default is MXFP4 with bfloat16.
#pragma once

#include "unpack.cuh"

#if FLOAT16
using Value = f16;
#else
using Value = bf16;
#endif

#if NVFP4
using Format = Nvfp4Bytes;
#else
using Format = Mxfp4Bytes;
#endif

// The knobs of `Linear`. warpbook/decode/linear_gpu.py sets them for the shape at hand.
#ifndef ROWS
#define ROWS 8
#define TILES 1
#define WARPS 4
#define LOADS 4
#define BLOCKS (__CUDA_ARCH__ == 900 ? 7 : 1)
#define OVERLAP 1
#endif
