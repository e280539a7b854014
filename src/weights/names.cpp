#include "weights/names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/fail.h"
#include "formats/encoded.h"

namespace linocut {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

StoredTensor first_columns(const StoredTensor& wide, int64_t cols) {
  const auto read = [wide, cols](int64_t offset, std::span<std::byte> to) {
    const size_t bytes = cols * sizeof(float);
    std::vector<float> row(wide.shape[1]);
    for (size_t at = 0; at < to.size(); at += bytes) {
      wide.read_floats((offset + at) / bytes * row.size(), row);
      std::memcpy(&to[at], row.data(), bytes);
    }
  };
  return {wide.origin, wide.type_name, DType::kF32, {wide.shape[0], cols}, read};
}

// Writers pad NVFP4 and MXFP8 to whole blocks, both ways. The rare matrix whose rows are padded is
// no longer kept packed.
void fit(StoredTensor& tensor, const Shape& shape) {
  const bool padded = tensor.type == DType::kFp4 || tensor.type == DType::kMxFp8;
  if (without_ones(tensor.shape) == without_ones(shape)) {
    tensor.shape = shape;
  } else if (padded && shape.size() == 2) {
    const int block = block_of(*tensor.type).columns;
    if (tensor.shape != Shape{round_up(shape[0], block), round_up(shape[1], block)}) return;
    tensor = slice_rows(tensor, 0, shape[0]);
    if (tensor.shape != shape) tensor = first_columns(decoded(tensor), shape[1]);
  }
}

void strip_prefixes(TensorSet& set, const WeightList& list) {
  for (auto& [name, tensor] : std::exchange(set.tensors, {})) {
    const std::string bare = list.without_prefix(name);
    if (!set.tensors.emplace(bare, std::move(tensor)).second) {
      fail("{}: holds tensor {:?} twice, under different prefixes. Remove one.", set.origin, bare);
    }
  }
}

void adopt(TensorSet& set, const PartGroup& group) {
  const auto present = [&](const Weight::Part& part) { return set.tensors.contains(part.name); };
  if (!set.tensors.contains(group.name) ||
      (group.name != group.parts[0].name && std::ranges::any_of(group.parts, present))) {
    return;
  }
  StoredTensor tensor = set.require(group.name);
  fit(tensor, group.shape());
  const bool splits = group.parts.size() > 1 && (is_float(tensor) || tensor.encoding);
  if (splits && tensor.shape != group.shape()) fail_as_misshapen(tensor, group.name, group.shape());
  int64_t first = 0;
  for (const auto& [name, shape] : group.parts) {
    set.tensors[name] = splits ? slice_rows(tensor, first, shape[0]) : tensor;
    first += shape[0];
  }
}

}  // namespace

Shape PartGroup::shape() const {
  Shape shape = parts[0].shape;
  for (const Weight::Part& part : parts.subspan(1)) shape[0] += part.shape[0];
  return shape;
}

std::vector<PartGroup> group_parts(const WeightList& list, const Weight& weight, size_t naming) {
  std::vector<PartGroup> groups;
  for (const Weight::Part& part : weight.parts) {
    const WeightList::Names aliases = list.aliases_of(part.name);
    const std::string& name = aliases[naming < aliases.size() ? naming : 0];
    if (groups.empty() || groups.back().name != name) groups.push_back({name, {&part, 0}});
    groups.back().parts = {groups.back().parts.data(), &part + 1};
  }
  return groups;
}

TensorSet with_own_names(TensorSet set, const WeightList& list) {
  strip_prefixes(set, list);
  const size_t namings = list.aliases_of("").size();
  for (const Weight& weight : list.weights()) {
    for (size_t naming = 0; naming < namings; ++naming) {
      for (const PartGroup& group : group_parts(list, weight, naming)) adopt(set, group);
    }
  }
  return set;
}

}  // namespace linocut
