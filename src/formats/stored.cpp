#include "formats/stored.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/convert.h"
#include "core/fail.h"

namespace linocut {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

void read_scales(const StoredTensor& scales, int64_t first, std::span<float> to) {
  if (scales.elements() > 1) return scales.read_floats(first, to);
  scales.read_floats(0, to.first(1));
  std::fill(to.begin(), to.end(), to[0]);
}

DType container_type(DType type) { return type == DType::kFp4 ? DType::kU8 : type; }

Shape container_shape(DType type, const Shape& shape) {
  return type == DType::kFp4 ? Shape{shape[0], packed_bytes(type, shape[1])} : shape;
}

StoredTensor in_memory(std::string origin, Shape shape, std::vector<float> values) {
  const auto kept = std::make_shared<const std::vector<float>>(std::move(values));
  return {std::move(origin), "F32", DType::kF32, std::move(shape),
          [kept](int64_t offset, std::span<std::byte> to) {
            std::ranges::copy(std::as_bytes(std::span(*kept)).subspan(offset, to.size()),
                              to.begin());
          }};
}

StoredTensor StoredTensor::for_random_access() const {
  StoredTensor unchecked = *this;
  if (unchecked_read) unchecked.read = std::exchange(unchecked.unchecked_read, nullptr);
  return unchecked;
}

int64_t StoredTensor::elements() const { return element_count(shape); }

int64_t StoredTensor::row_elements() const {
  return shape.size() > 1 ? element_count({shape.begin() + 1, shape.end()}) : elements();
}

void StoredTensor::read_floats(int64_t first, std::span<float> to) const {
  if (type == DType::kF32) return read(first * sizeof(float), std::as_writable_bytes(to));
  thread_local std::vector<std::byte> spare;
  // Taken out while in use, since a dialect's read may come here again.
  std::vector<std::byte> raw = std::move(spare);
  raw.resize(packed_bytes(type.value(), to.size()));
  read(packed_bytes(*type, first), raw);
  const size_t run = has_blocks(*type) ? row_elements() : to.size();
  for (size_t at = 0; at < to.size(); at += run)
    widen(*type, &raw[packed_bytes(*type, at)], run, &to[at]);
  spare = std::move(raw);
}

std::optional<StoredTensor> TensorSet::take(const std::string& name) {
  auto found = tensors.extract(name);
  return found.empty() ? std::nullopt : std::optional(std::move(found.mapped()));
}

StoredTensor TensorSet::require(const std::string& name) {
  if (auto tensor = take(name)) return *tensor;
  fail("{}: tensor {:?} is missing. Use a complete file, with the config that was saved beside it.",
       origin, name);
}

void fail_as_misshapen(const StoredTensor& tensor, const std::string& name, const Shape& wanted) {
  fail("{}: tensor {:?} has shape {}, and the config calls for {}. Take both from the same model.",
       tensor.origin, name, tensor.shape, wanted);
}

std::vector<float> StoredTensor::read_all() const {
  std::vector<float> values(elements());
  read_floats(0, values);
  return values;
}

}  // namespace linocut
