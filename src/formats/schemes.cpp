#include "formats/schemes.h"

#include <algorithm>
#include <array>

namespace linocut {
namespace {

// A Scheme is the number of its row.
constexpr SchemeRow kSchemes[] = {
    {.name = "none", .in_comfy = true},
    {"auto", {}, Calibration::kWhole},
    {"int8", {DType::kInt8, DType::kInt8}, Calibration::kBrief, true, true, Scheme::kFp8Calibrated},
    {.name = "fp8", .form = {DType::kFp8, DType::kFp8}, .in_comfy = true},
    {"fp8-calibrated", {DType::kFp8, DType::kFp8}, Calibration::kWhole},
    {.name = "fp8-weight-only", .form = {DType::kFp8, DType::kBf16}, .in_comfy = true},
    {"nvfp4", {DType::kFp4, DType::kInt8}, Calibration::kWhole, true},
};

constexpr auto kNames = [] {
  std::array<std::string_view, std::size(kSchemes)> names;
  std::ranges::transform(kSchemes, names.begin(), &SchemeRow::name);
  return names;
}();

}  // namespace

constinit const std::span<const std::string_view> kSchemeNames = kNames;

const SchemeRow& row_of(Scheme scheme) { return kSchemes[static_cast<int>(scheme)]; }

std::string name_of(Scheme scheme) { return std::string(row_of(scheme).name); }

std::optional<Scheme> scheme_named(std::string_view name) {
  const auto found = std::ranges::find(kNames, name);
  return found == kNames.end() ? std::nullopt : std::optional(Scheme(found - kNames.begin()));
}

int rotation_of(Scheme scheme, int64_t inputs) {
  int group = row_of(scheme).rotated ? 256 : 1;
  while (inputs % group != 0) group /= 4;
  return group;
}

}  // namespace linocut
