#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor.h"

namespace linocut {

// torch.randn(count, generator=torch.Generator("cpu").manual_seed(seed)), for 16 values or more.
// In BF16 it gives other values, not just rounded ones.
std::vector<float> torch_cpu_noise(uint64_t seed, int64_t count, DType type = DType::kF32);

// The same for a CUDA generator. PyTorch's result depends on how many threads the card holds at
// once: its multiprocessors times the threads of each.
std::vector<float> torch_cuda_noise(uint64_t seed, int64_t count, int64_t resident_threads,
                                    DType type = DType::kF32);

}  // namespace linocut
