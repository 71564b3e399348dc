// The arithmetic between a transformer's GEMMs, for layer.cu and fused_layer.cu.
#pragma once

// Rotary positions: channel i and channel i + half turn together. The angle is in whole turns.
__device__ inline float turns_of(int position, float i, float half) {
  return position * exp2f(__fdividef(-19.0f * i, half)) * 0.15915494f;
}
__device__ inline float2 rotated(float a, float b, float turns) {
  const float angle = (turns - rintf(turns)) * 6.2831853f, c = __cosf(angle), s = __sinf(angle);
  return {a * c - b * s, a * s + b * c};
}

__device__ inline float swiglu(float gate, float value) {
  return __fdividef(gate, 1 + __expf(-gate)) * value;
}
