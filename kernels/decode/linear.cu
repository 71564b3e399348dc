// The kernel behind warpbook.decode.linear.
#include "choices.cuh"
#include "unpacking.cuh"

using Product = Unpacking<Format, Value>;
LINEAR_KERNEL(decode_linear, Product, ROWS, TILES, WARPS, LOADS, BLOCKS, OVERLAP)
