#pragma once

#include <cstdint>

// Marks arithmetic that host and device both compile.
#ifdef __CUDACC__
#define LINOCUT_SHARED __host__ __device__ __forceinline__
#else
#define LINOCUT_SHARED inline
#endif

// Compiles a hot loop once for each generation of vector units, and picks one at start-up.
#if defined(__x86_64__) && !defined(__clang__)
#define LINOCUT_VECTORIZED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define LINOCUT_VECTORIZED
#endif

namespace linocut {

LINOCUT_SHARED constexpr int64_t ceil_div(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

LINOCUT_SHARED constexpr int64_t round_up(int64_t value, int64_t step) {
  return ceil_div(value, step) * step;
}

}  // namespace linocut
