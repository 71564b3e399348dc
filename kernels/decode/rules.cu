// Rules of thumb on trial. Each kernel differs by one thing from one in ladder.cu or attention.cu.
#include "attend.cuh"
#include "gemv.cuh"

// The dot product as a function that is really called. It takes x by reference or by value.
template <class Dot, class Argument>
struct Called : Dot {
  __device__ __noinline__ static float call(uint4 codes, Argument x) { return Dot{}(codes, x); }
  __device__ float operator()(uint4 codes, const typename Dot::Inputs& x) const {
    return call(codes, x);
  }
};
using ByReference = Called<IntegerDot, const IntegerDot::Inputs&>;
using ByValue = Called<IntegerDot, IntegerDot::Inputs>;

// From gemv_dp4a.
GEMV_KERNEL(rule_32_registers, __maxnreg__(32), IntegerDot, 1)
GEMV_KERNEL(rule_40_registers, __maxnreg__(40), IntegerDot, 1)
GEMV_KERNEL(rule_48_registers, __maxnreg__(48), IntegerDot, 1)
GEMV_KERNEL(rule_no_bounds, , IntegerDot, 1)
GEMV_KERNEL(rule_bounds_threads, __launch_bounds__(kGemvThreads), IntegerDot, 1)
GEMV_KERNEL(rule_bounds_12_blocks, __launch_bounds__(kGemvThreads, 12), IntegerDot, 1)
GEMV_KERNEL(rule_called_by_reference, ROOMY, ByReference, 1)
GEMV_KERNEL(rule_called_by_value, ROOMY, ByValue, 1)
GEMV_KERNEL(rule_ldcs_weights, ROOMY, IntegerDot, 1, Load::kEvictFirst)

// From cache_attend.
ATTEND_KERNEL(rule_plain_cache, Load::kPlain)
ATTEND_KERNEL(rule_ldcs_cache, Load::kEvictFirst)

// K-parallel forms of the first three rungs, and both forms of a dearer way to unpack.
GEMV_KERNEL(rule_dp4a_by_k, ROOMY, IntegerDot, 4)
GEMV_KERNEL(rule_prmt_by_k, ROOMY, FloatDot<RegisterTable>, 4)
GEMV_KERNEL(rule_table_by_k, ROOMY, FloatDot<SharedTable>, 4)
GEMV_KERNEL(rule_computed, ROOMY, FloatDot<Computed>, 1)
GEMV_KERNEL(rule_computed_by_k, ROOMY, FloatDot<Computed>, 4)
