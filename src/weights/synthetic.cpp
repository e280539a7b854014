#include "weights/synthetic.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace linocut {
namespace {

// Drawing ten billion Gaussians would take longer than loading them, so a tensor is a series of
// runs out of one pool, each from a place of its own.
constexpr int64_t kPoolSize = 1 << 18;
constexpr int64_t kRunLength = 1021;

const std::vector<float>& pool() {
  static const std::vector<float> values = [] {
    std::mt19937 random(0);
    std::normal_distribution<float> normal;
    std::vector<float> drawn(kPoolSize + kRunLength);
    std::generate(drawn.begin(), drawn.end(), [&] { return normal(random); });
    return drawn;
  }();
  return values;
}

// SplitMix64's finalizer.
uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

StoredTensor gaussian(const Shape& shape, uint64_t seed, float mean, float deviation) {
  const auto read = [=](int64_t offset, std::span<std::byte> bytes) {
    auto* to = reinterpret_cast<float*>(bytes.data());
    const int64_t end = (offset + bytes.size()) / sizeof(float);
    for (int64_t at = offset / sizeof(float); at < end;) {
      const int64_t count = std::min(kRunLength - at % kRunLength, end - at);
      const float* run =
          &pool()[scramble(seed << 32 | at / kRunLength) % kPoolSize + at % kRunLength];
      to = std::transform(run, run + count, to, [=](float x) { return mean + deviation * x; });
      at += count;
    }
  };
  return {"synthetic weights", "F32", DType::kF32, shape, read};
}

}  // namespace

TensorSet synthetic_tensors(const WeightList& list) {
  TensorSet set{"synthetic weights"};
  for (const Weight& weight : list.weights()) {
    for (const auto& [name, shape] : weight.parts) {
      const uint64_t seed = set.tensors.size() + 1;
      const int64_t inputs = element_count(shape) / shape[0];
      const float mean = name.ends_with("bias") ? 0 : 1 - weight.addend;
      set.tensors[name] = weight.kind == WeightKind::kVector || inputs == 1
                              ? gaussian(shape, seed, mean, 0.1F)
                              : gaussian(shape, seed, 0, 1 / std::sqrt(static_cast<float>(inputs)));
    }
  }
  return set;
}

}  // namespace linocut
