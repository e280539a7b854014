#include "sampling/noise.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "core/elements.h"
#include "core/fail.h"

namespace linocut {
namespace {

constexpr float kTwoPi = 2 * std::numbers::pi_v<float>;
constexpr float kSine = 0;
constexpr float kCosine = 0.5f;
constexpr int kCpuBlock = 16;

// The logarithm and the sine are series, good to FP32 rounding, because loops that call libm do not
// vectorize.
inline float logarithm(float x) {
  // x = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
  constexpr auto kLowest = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const int32_t exponent = (std::bit_cast<int32_t>(x) - kLowest) >> 23;
  const auto mantissa = std::bit_cast<float>(std::bit_cast<int32_t>(x) - (exponent << 23));
  const float t = (mantissa - 1) / (mantissa + 1);
  const float t2 = t * t;
  const float atanh = t + t * t2 * (1.f / 3 + t2 * (1.f / 5 + t2 * (1.f / 7 + t2 * (1.f / 9))));
  return exponent * std::numbers::ln2_v<float> + 2 * atanh;
}

// sin(angle + phase * pi), for angles from 0 to 2 pi.
inline float sine(float angle, float phase) {
  // Small multiples of the high part are exact, so the reduction loses nothing.
  constexpr float kPiHigh = 3.140625f;
  constexpr float kPiLow = std::numbers::pi - kPiHigh;
  const auto quarter_turns =
      static_cast<int32_t>(2 * (angle * std::numbers::inv_pi_v<float> + phase));
  const int32_t half_turns = (quarter_turns + 1) >> 1;
  const float x = angle - (half_turns - phase) * kPiHigh - (half_turns - phase) * kPiLow;
  float series = 1;
  for (int n = 12; n > 0; n -= 2) series = 1 - series * (x * x * (1.f / (n * (n + 1))));
  return (1 - 2 * (half_turns & 1)) * x * series;
}

// Box-Muller, for `uniform` in (0, 1].
inline float normal(float uniform, float angle, float phase) {
  return std::sqrt(-2 * logarithm(uniform)) * sine(angle, phase);
}

// The first half of a block's draws set the radii, and the second half the angles.
void fill_cpu_block(std::mt19937& engine, float* block) {
  constexpr int kHalf = kCpuBlock / 2;
  std::array<int32_t, kCpuBlock> draws;
  for (int32_t& draw : draws) draw = engine() & 0xffffff;
  for (int i = 0; i < kHalf; ++i) {
    const float uniform = 1 - draws[i] * 0x1p-24f;
    const float angle = kTwoPi * (draws[kHalf + i] * 0x1p-24f);
    block[i] = normal(uniform, angle, kCosine);
    block[kHalf + i] = normal(uniform, angle, kSine);
  }
}

float rounded(float x) { return from_bf16(to_bf16(x)); }

// The same with draws of eight bits, and every intermediate value rounded.
void fill_bf16_block(std::mt19937& engine, float* block) {
  struct Outcome {
    float radius, cosine, sine;
  };
  static const auto outcomes = [] {
    std::array<Outcome, 256> all{};
    for (int draw = 0; draw < 256; ++draw) {
      const float angle = rounded(2 * std::numbers::pi * draw / 256);
      all[draw] = {rounded(std::sqrt(-2 * rounded(std::log(1 - draw / 256.0)))),
                   rounded(std::cos(angle)), rounded(std::sin(angle))};
    }
    return all;
  }();
  constexpr int kHalf = kCpuBlock / 2;
  for (int i = 0; i < kHalf; ++i) block[i] = outcomes[engine() & 255].radius;
  for (int i = 0; i < kHalf; ++i) {
    const Outcome& turn = outcomes[engine() & 255];
    block[kHalf + i] = rounded(block[i] * turn.sine);
    block[i] = rounded(block[i] * turn.cosine);
  }
}

// Philox 4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
inline std::array<uint32_t, 4> philox(std::array<uint32_t, 4> words, uint64_t seed) {
  for (uint32_t round = 0; round < 10; ++round) {
    const uint32_t low_key = seed + round * 0x9e3779b9;
    const uint32_t high_key = (seed >> 32) + round * 0xbb67ae85;
    const uint64_t first = uint64_t{0xd2511f53} * words[0];
    const uint64_t second = uint64_t{0xcd9e8d57} * words[2];
    words = {
        static_cast<uint32_t>(second >> 32) ^ words[1] ^ low_key, static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ words[3] ^ high_key, static_cast<uint32_t>(first)};
  }
  return words;
}

// A row has one value from each thread. A thread's Philox block serves four rows in turn: the sine
// and cosine from its first two words, then those from its last two.
void fill_cuda_row(uint64_t seed, uint32_t row, uint32_t threads, float* values) {
  const float phase = row % 2 == 0 ? kSine : kCosine;
  const bool first_pair = row % 4 < 2;
  for (uint32_t thread = 0; thread < threads; ++thread) {
    const auto words = philox({row / 4, 0, thread, 0}, seed);
    const float uniform = (first_pair ? words[0] : words[2]) * 0x1p-32f + 0x1p-33f;
    const float turns = (first_pair ? words[1] : words[3]) * 0x1p-32f + 0x1p-33f;
    values[thread] = normal(uniform, kTwoPi * turns, phase);
  }
}

}  // namespace

std::vector<float> Noise::draw_as_cpu(int64_t count) {
  if (count < kCpuBlock) fail("CPU noise needs {} values or more, not {}.", kCpuBlock, count);
  std::vector<float> noise(count);
  const auto fill_block = type_ == DType::kBf16 ? fill_bf16_block : fill_cpu_block;
  for (int64_t i = 0; i + kCpuBlock <= count; i += kCpuBlock) fill_block(engine_, &noise[i]);
  // PyTorch draws for a partial block too, then overwrites the last 16 values with a fresh block.
  if (count % kCpuBlock != 0) {
    engine_.discard(count % kCpuBlock);
    fill_block(engine_, &noise[count - kCpuBlock]);
  }
  return noise;
}

std::vector<float> Noise::draw_as_cuda(int64_t count) {
  const int64_t resident_threads = *threads_;
  // Past 2 GiB PyTorch splits the tensor, and the layout changes.
  constexpr int64_t kMaxCount = int64_t{1} << 29;
  if (count < 0 || count > kMaxCount || resident_threads <= 0) {
    fail("CUDA noise needs 0 to {} values and at least one thread, not {} and {}.", kMaxCount,
         count, resident_threads);
  }
  std::vector<float> noise(count);
  for (int64_t start = 0; start < count; start += resident_threads) {
    fill_cuda_row(seed_, rows_drawn_ + start / resident_threads,
                  std::min(resident_threads, count - start), &noise[start]);
  }
  rows_drawn_ += round_up(ceil_div(count, resident_threads), 4);
  if (type_ == DType::kBf16) std::ranges::transform(noise, noise.begin(), rounded);
  return noise;
}

}  // namespace linocut
