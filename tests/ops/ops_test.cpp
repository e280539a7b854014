// One table of cases holds every operation of every back end to plain FP64.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "linocut/error.h"
#include "rig.h"

namespace linocut::test {
namespace {

struct Opened {
  std::unique_ptr<Backend> backend;
  std::string why_not;
};

const Opened& open_once(const std::string& device) {
  // Never freed, because CUDA shuts down before static objects do.
  static auto& opened = *new std::map<std::string, Opened>;
  if (opened.contains(device)) return opened[device];
  try {
    return opened[device] = {open_backend(device)};
  } catch (const Error& error) {
    return opened[device] = {nullptr, error.what()};
  }
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const auto& group :
       {product_cases(), attention_cases(), delta_cases(), row_cases(), image_cases()}) {
    cases.insert(cases.end(), group.begin(), group.end());
  }
  return cases;
}

class Operation : public testing::TestWithParam<std::tuple<std::string, Case>> {};

TEST_P(Operation, MatchesReference) {
  const auto& [device, test_case] = GetParam();
  const Opened& opened = open_once(device);
  if (!opened.backend && device != "cpu") GTEST_SKIP() << opened.why_not;
  ASSERT_TRUE(opened.backend) << opened.why_not;
  Rig rig(*opened.backend);
  test_case.check(rig);
  rig.expect_guards_intact();
}

INSTANTIATE_TEST_SUITE_P(, Operation,
                         testing::Combine(testing::Values("cpu", "cuda", "cuda-portable"),
                                          testing::ValuesIn(all_cases())),
                         [](const auto& info) {
                           std::string name =
                               std::get<0>(info.param) + "_" + std::get<1>(info.param).name;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace linocut::test
