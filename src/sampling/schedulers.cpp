#include "sampling/schedulers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/fail.h"
#include "models/schedule.h"

namespace linocut {
namespace {

constexpr int kLevels = 1000;

// The share of the beta distribution of (0.6, 0.6) that lies below x, by its power series.
double beta_below(double x) {
  constexpr double kShape = 0.6;
  if (x > 0.5) return 1 - beta_below(1 - x);
  double sum = 0;
  double term = std::pow(x, kShape) / std::beta(kShape, kShape);
  for (int n = 0; n < 50; ++n) {
    sum += term / (kShape + n);
    term *= x * (n + 1 - kShape) / (n + 1);
  }
  return sum;
}

double simple_level(int step, int steps, double shift) {
  return shifted(1 - std::floor(step * (1.0 * kLevels / steps)) / kLevels, shift);
}

double beta_level(int step, int steps, double shift) {
  const auto levels = std::views::iota(1, kLevels);
  const auto nearest = std::ranges::partition_point(levels, [&](int level) {
    // The middle is a tie, which goes up.
    return beta_below((level - 0.5) / (kLevels - 1)) < 1 - 1.0 * step / steps + 1e-12;
  });
  return shifted((nearest - levels.begin() + 1.0) / kLevels, shift);
}

double karras_level(int step, int steps, double shift) {
  constexpr double kPower = 7;
  const double least = std::pow(shifted(1.0 / kLevels, shift), 1 / kPower);
  return std::pow(std::lerp(1, least, 1.0 * step / std::max(steps - 1, 1)), kPower);
}

// ComfyUI shifts the lower end twice.
double uniform_level(int step, int steps, double shift) {
  return shifted(std::lerp(1, shifted(1.0 / kLevels, shift), 1.0 * step / steps), shift);
}

constexpr std::pair<const char*, double (*)(int, int, double)> kSchedulers[] = {
    {"simple", simple_level},
    {"beta", beta_level},
    {"karras", karras_level},
    {"sgm_uniform", uniform_level}};

}  // namespace

std::vector<std::string> scheduler_names() {
  std::vector<std::string> names{kOwnSchedule};
  for (const auto& [name, level] : kSchedulers) names.emplace_back(name);
  return names;
}

std::vector<double> scheduled(const std::string& name, int steps, double shift) {
  for (const auto& [known, level] : kSchedulers) {
    if (name != known) continue;
    std::vector<double> levels(steps + 1);
    for (int step = 0; step < steps; ++step) levels[step] = level(step, steps, shift);
    levels.erase(std::unique(levels.begin(), levels.end()), levels.end());
    return levels;
  }
  fail("{:?} is not a scheduler. Choose from {}.", name, fmt::join(scheduler_names(), ", "));
}

}  // namespace linocut
