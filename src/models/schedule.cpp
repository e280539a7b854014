#include "models/schedule.h"

#include <fmt/format.h>

#include <cmath>

namespace linocut {

FlowShift::FlowShift(const Config& scheduler, const char* class_name)
    : shift_(scheduler.positive("shift", 1)) {
  scheduler.require("_class_name", fmt::format("{:?}", class_name));
  scheduler.require("num_train_timesteps", "1000");
  for (const char* option : {"invert_sigmas", "use_karras_sigmas", "use_exponential_sigmas",
                             "use_beta_sigmas", "stochastic_sampling"}) {
    scheduler.require(option, "false");
  }
  if (scheduler.number("shift_terminal", 0) != 0) {
    last_level_ = scheduler.positive("shift_terminal");
    if (*last_level_ >= 1) scheduler.refuse("shift_terminal", "a number below 1");
  }
  if (!scheduler.flag("use_dynamic_shifting", false)) return;
  scheduler.require("time_shift_type", R"("exponential")");
  const int least = scheduler.integer("base_image_seq_len", 0, 1 << 24, 256);
  const int most = scheduler.integer("max_image_seq_len", least + 1, 1 << 25, 4096);
  const double base = scheduler.number("base_shift", 0.5);
  slope_ = (scheduler.number("max_shift", 1.15) - base) / (most - least);
  intercept_ = base - *slope_ * least;
}

FlowShift FlowShift::fixed(const Config& scheduler, const char* class_name) {
  scheduler.require("use_dynamic_shifting", "false");
  scheduler.require("shift_terminal", "null");
  // The default of 1 is no published model's, and variants may differ in nothing else.
  scheduler.positive("shift");
  return FlowShift(scheduler, class_name);
}

double FlowShift::factor(int64_t tokens) const {
  return slope_ ? std::exp(intercept_ + *slope_ * tokens) : shift_;
}

std::vector<double> FlowShift::apply(std::vector<double> levels, double factor) const {
  for (double& level : levels) level = shifted(level, factor);
  // A lone step cannot be stretched, and the reference divides by zero there.
  if (last_level_ && levels.size() > 1) {
    const double stretch = (1 - *last_level_) / (1 - levels.back());
    for (double& level : levels) level = 1 - (1 - level) * stretch;
  }
  levels.push_back(0);
  return levels;
}

std::vector<double> even_levels(int steps) {
  std::vector<double> levels(steps);
  for (int step = 0; step < steps; ++step) levels[step] = 1 - static_cast<double>(step) / steps;
  return levels;
}

}  // namespace linocut
