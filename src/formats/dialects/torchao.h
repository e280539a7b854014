#pragma once

#include "core/json.h"
#include "formats/stored.h"

namespace linocut {

// One of torchao's tensors, as either container gives it. Version 1 classes wrap one another, and
// their attributes are pooled here.
struct TorchaoTensor {
  std::string origin;
  std::vector<std::string> classes;  // without their modules, outermost first
  Shape shape;                       // empty if the container does not say
  std::map<std::string, StoredTensor> parts;
  Json settings = Json::object();  // the attributes that are not tensors
};

// The matrix, with its encoding. Any class or part that linocut does not know is refused by name.
StoredTensor torchao_matrix(const std::string& name, TorchaoTensor tensor);

}  // namespace linocut
