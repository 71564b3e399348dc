// The last kernel of a token, in a conditional graph: it says whether the graph's loop goes on.
#include "pdl.cuh"

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

// It ends the loop at the token that ends a text, or once the sequence has `most` tokens.
extern "C" __global__ void go_on(unsigned long long loop, const int* token, int last_token,
                                 const int* length, int most) {
  pdl_wait_and_launch_dependents();
  cudaGraphSetConditional(loop, *token != last_token && *length < most);
}
