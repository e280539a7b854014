#pragma once

#include <optional>
#include <span>
#include <string>

#include "catalog/model_files.h"
#include "models/model.h"

// What a file's tensors are, and the config that each part of a model gets.
namespace linocut {

struct Recognized {
  const Family* family;
  std::string component;
};

std::optional<Recognized> recognize(const TensorSet& set, std::span<const Family> among);

// Of the published architecture. Names are as in Blueprint, and the variant may be null.
Config built_in(const Family& family, const Variant* variant, const std::string& name);

// The one that came with the component, or else the model's, with the sizes that the tensors show.
// Refuses another family's component.
Config read_config(const Family& family, const Variant* variant, const std::string& name,
                   ModelFiles& files);

}  // namespace linocut
