// linocut_test_noise SEED COUNT fp32|bf16 [RESIDENT_THREADS]
// Writes two draws of raw FP32 noise: the CUDA generator's if given a thread count, else the CPU
// generator's.

#include "sampling/noise.h"

#include <iostream>
#include <string>

#include "linocut/error.h"

int main(int argc, char** argv) try {
  if (argc < 4) return 2;
  const uint64_t seed = std::stoull(argv[1]);
  const int64_t count = std::stoll(argv[2]);
  const auto type = std::string(argv[3]) == "bf16" ? linocut::DType::kBf16 : linocut::DType::kF32;
  auto generator =
      argc > 4 ? linocut::Noise(seed, type, std::stoll(argv[4])) : linocut::Noise(seed, type);
  for (int draw = 0; draw < 2; ++draw) {
    const auto noise = generator.draw(count);
    std::cout.write(reinterpret_cast<const char*>(noise.data()), noise.size() * sizeof(float));
  }
} catch (const linocut::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
