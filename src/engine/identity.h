#pragma once

#include "checkpoint/model_files.h"
#include "models/model.h"

// Which model a source is: its family, its variant and its configs.
namespace linocut {

// With kGiven, a source that names one component stands for only that.
enum class Scope : uint8_t { kWhole, kGiven };

struct Identity {
  const Family* family = nullptr;
  const Variant* variant = nullptr;  // null if nothing has told it yet
  std::string lone_component;        // under Scope::kGiven
  std::map<std::string, Config> configs;
};

// Gives the files a base, if they need one.
Identity identify(const ModelSource& source, ModelFiles& files, Scope scope);
Identity identify_synthetic(const std::string& variant);

// By name or by repository.
const Variant* find_variant(const Family& family, const std::string& name);
// Refuses a transformer that says it came from another model.
void check_base_model(const TensorSet& transformer, const Identity& identity,
                      const std::string& repository, bool variant_given);

// For messages.
std::string variant_names(std::span<const Family> among);

}  // namespace linocut
