#pragma once

#include <span>
#include <string>

#include "linocut/model.h"
#include "models/model.h"

// What names say of a model's variant.
namespace linocut {

// By name or by repository.
const Variant* find_variant(const Family& family, const std::string& name);
// A mirror keeps a repository's name, under another owner.
bool is_mirror(const std::string& id, const std::string& other);
// By the id of its repository, or of a mirror.
const Variant* variant_of_base(const Family& family, const std::string& id);
// By the name of a file or a repository, however it is spelt.
const Variant* variant_in_name(const Family& family, const std::string& name);

// Whether a model of this name was distilled, or its distilling undone, unlike the variant. With no
// variant, whether either was done.
bool needs_other_steps(const std::string& name, const Variant* variant);

// A variant's name, where no path has it, stands for its repository.
ModelSource with_hub_ids(ModelSource source);

// For messages.
std::string variant_names(std::span<const Family> among);

}  // namespace linocut
