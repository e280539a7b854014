// Prints, as JSON, a scheduler's levels, or the moves that a sampler plans for given levels.
//   linocut_test_sampling schedule NAME STEPS SHIFT
//   linocut_test_sampling plan SAMPLER GUIDANCE STRIDE LEVEL...
#include <iostream>
#include <nlohmann/json.hpp>

#include "sampling/plan.h"
#include "sampling/schedulers.h"

namespace linocut {
namespace {

nlohmann::json answer(const std::vector<std::string>& arguments) {
  std::vector<double> numbers;
  for (size_t i = 3; i < arguments.size(); ++i) numbers.push_back(std::stod(arguments[i]));
  if (arguments.at(1) == "schedule")
    return scheduled(arguments.at(2), numbers.at(0), numbers.at(1));
  const Plan plan = make_plan(sampler_named(arguments.at(2)), std::span(numbers).subspan(2),
                              numbers.at(0), {static_cast<int>(numbers.at(1))});
  constexpr const char* kKinds[] = {"predict", "add", "draw", "show", "end"};
  nlohmann::json moves;
  for (const auto& [kind, to, terms, sigma, prompt] : plan.moves)
    moves.push_back({kKinds[kind], to, terms, plan.sigmas[sigma], prompt});
  return {{"moves", moves}, {"result", plan.result}, {"slots", plan.slots}};
}

}  // namespace
}  // namespace linocut

int main(int argc, char** argv) try {
  std::cout << linocut::answer({argv, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
