// linocut_test_noise SEED COUNT [RESIDENT_THREADS]
// Writes raw FP32 noise: the CUDA generator's if given a thread count, else the CPU generator's.

#include "sampling/noise.h"

#include <iostream>
#include <string>

#include "linocut/error.h"

int main(int argc, char** argv) try {
  if (argc < 3) return 2;
  const uint64_t seed = std::stoull(argv[1]);
  const int64_t count = std::stoll(argv[2]);
  const auto noise = argc > 3 ? linocut::torch_cuda_noise(seed, count, std::stoll(argv[3]))
                              : linocut::torch_cpu_noise(seed, count);
  std::cout.write(reinterpret_cast<const char*>(noise.data()), noise.size() * sizeof(float));
} catch (const linocut::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
