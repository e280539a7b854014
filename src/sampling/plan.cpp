#include "sampling/plan.h"

#include <algorithm>
#include <optional>

namespace linocut {
namespace {

struct Planner {
  double guidance;
  Plan plan;
  std::vector<std::shared_ptr<const int>> slots{std::make_shared<int>(0)};
  struct Known {
    double sigma = 0;
    Sum velocity;
  } older, newer;

  // Into the first slot that no sum holds.
  Sum make(Plan::Move move) {
    auto slot = std::ranges::find(slots, 1, &std::shared_ptr<const int>::use_count);
    if (slot == slots.end()) slot = slots.insert(slot, std::make_shared<int>(slots.size()));
    move.to = **slot;
    plan.moves.push_back(std::move(move));
    return {{{*slot, 1}}};
  }

  static Plan::Move move_of(Plan::Move::Kind kind, const Sum& sum) {
    Plan::Move move{kind};
    for (const auto& [slot, weight] : sum.terms) move.terms.emplace_back(*slot, weight);
    return move;
  }

  // It may take the slot of a term that nothing else holds.
  Sum computed(Sum sum) {
    if (sum.terms.size() == 1 && sum.terms[0].second == 1) return sum;
    const Plan::Move move = move_of(Plan::Move::kAdd, sum);
    sum = {};
    return make(move);
  }

  Sum velocity_at(const Sum& x, double sigma) {
    if (plan.sigmas.empty() || plan.sigmas.back() != sigma) plan.sigmas.push_back(sigma);
    const Sum latent = computed(x);
    const auto predict = [&](int prompt) {
      return make({Plan::Move::kPredict,
                   0,
                   {{*latent.terms[0].first, 1}},
                   static_cast<int>(plan.sigmas.size()) - 1,
                   prompt});
    };
    Sum positive = predict(0);
    return guidance > 1 ? guidance * positive + (1 - guidance) * predict(1) : positive;
  }

  Sum remembered(double sigma, Sum velocity) {
    older = std::move(newer);
    newer = {sigma, computed(std::move(velocity))};
    return newer.velocity;
  }

  Sum extrapolated_to(const Sum& /*x*/, double sigma) const {
    const double reach = (sigma - newer.sigma) / (newer.sigma - older.sigma);
    return newer.velocity + reach * (newer.velocity - older.velocity);
  }
};

}  // namespace

Plan make_plan(const Sampler& sampler, std::span<const double> levels, double guidance,
               const Shortcut& shortcut) {
  Planner planner{guidance};
  planner.plan.steps = levels.size() - 1;
  Sum x{{{planner.slots[0], 1}}};
  std::optional<Step> earlier;
  for (int i = 0; i < planner.plan.steps; ++i) {
    const bool computes = shortcut.computes(i, planner.plan.steps);
    Step step{.from = levels[i],
              .to = levels[i + 1],
              .x = x,
              .earlier = earlier ? &*earlier : nullptr,
              .velocity_at = std::bind_front(&Planner::velocity_at, &planner),
              .noise = [&] { return planner.make({Plan::Move::kDraw}); }};
    if (!computes) step.velocity_at = std::bind_front(&Planner::extrapolated_to, &planner);
    step.velocity = step.velocity_at(x, step.from);
    if (computes && shortcut.stride > 1)
      step.velocity = planner.remembered(step.from, std::move(step.velocity));
    planner.plan.moves.push_back(Planner::move_of(Plan::Move::kShow, step.clean()));
    x = step.to > 0 ? sampler.step(step) : step.clean();
    if (sampler.remembers) earlier = step;
    step = {};
    x = planner.computed(std::move(x));
    planner.plan.moves.push_back({Plan::Move::kEndStep});
  }
  planner.plan.slots = planner.slots.size();
  planner.plan.result = *x.terms[0].first;
  return planner.plan;
}

}  // namespace linocut
