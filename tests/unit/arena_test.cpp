#include "ops/arena.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace linocut {
namespace {

void churn(Arena& arena, const std::byte* memory, int64_t bytes) {
  std::mt19937 random(1);
  std::vector<Buffer> live(12);
  for (int i = 0; i < 2000; ++i) {
    Buffer& fresh = live[random() % live.size()];
    const DType type = i % 2 == 0 ? DType::kFp8 : DType::kF32;
    fresh = arena.make(type, 1 + random() % 40, 1 + i % 70);
    if (memory == nullptr) continue;
    ASSERT_LE(fresh.data + fresh.storage_bytes(), memory + bytes);
    for (const Buffer& other : live) {
      if (&other == &fresh || other.empty()) continue;
      ASSERT_TRUE(other.data >= fresh.data + fresh.storage_bytes() ||
                  fresh.data >= other.data + other.storage_bytes());
    }
  }
}

TEST(Arena, ARehearsalSizesABlockInWhichNothingOverlaps) {
  Arena rehearsal;
  churn(rehearsal, nullptr, 0);
  EXPECT_LT(rehearsal.peak_bytes(), 13 * Tensor::shaped(DType::kF32, 40, 70).storage_bytes());

  std::vector<std::byte> memory(rehearsal.peak_bytes());
  Arena arena(memory.data(), memory.size());
  churn(arena, memory.data(), memory.size());
  EXPECT_THROW(arena.make(DType::kU8, 1, memory.size() + 1), std::logic_error);
}

}  // namespace
}  // namespace linocut
