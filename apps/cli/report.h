#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "linocut/pipeline.h"

namespace linocut::cli {

using Fields = nlohmann::ordered_json;

// A command's result, for programs and for people.
struct Report {
  Fields fields;
  std::string text;
  bool passed = true;
};

template <typename Number>
Fields or_null(const std::optional<Number>& number) {
  return number ? Fields(*number) : Fields();
}

double gigabytes(int64_t bytes);
Fields timing_fields(const Timings& timings);
// What ran, where, and in how much memory.
Fields run_fields(const ModelInfo& model, const Settings& settings, const Usage& usage);
std::string describe(const ModelInfo& model, const Settings& settings);
Report model_report(const ModelInfo& model);

}  // namespace linocut::cli
