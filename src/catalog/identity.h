#pragma once

#include "catalog/model_files.h"
#include "catalog/variants.h"
#include "models/model.h"

// Which model a source is: its family, its variant and its configs.
namespace linocut {

// With kGiven, a source that names one component stands for only that. With kLocal, the rest of it
// must be on this machine.
enum class Scope : uint8_t { kWhole, kGiven, kLocal };

// In model_index.json, so that a checkpoint keeps it: a name of the model that casts doubt on its
// variant's steps.
constexpr const char* kDoubtfulNameKey = "_linocut_name";

struct Identity {
  const Family* family = nullptr;
  const Variant* variant = nullptr;  // null if nothing has told it yet
  std::string lone_component;        // under Scope::kGiven
  std::map<std::string, Config> configs;
};

// Gives the files what they lack: from their surroundings, or else from a base.
Identity identify(const ModelSource& source, ModelFiles& files, Scope scope);
Identity identify_synthetic(const std::string& variant);

// Refuses a transformer that says it came from another model.
void check_base_model(const TensorSet& transformer, const Identity& identity,
                      const std::string& repository, bool variant_given);

}  // namespace linocut
