#include "checkpoint/stored.h"

#include <numeric>

#include "core/convert.h"

namespace linocut {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

DType container_type(DType type) { return type == DType::kFp4 ? DType::kU8 : type; }

Shape container_shape(DType type, const Shape& shape) {
  return type == DType::kFp4 ? Shape{shape[0], packed_bytes(type, shape[1])} : shape;
}

StoredTensor StoredTensor::for_random_access() const {
  return {origin, type_name, type, shape, unchecked_read ? unchecked_read : read};
}

int64_t StoredTensor::elements() const { return element_count(shape); }

void StoredTensor::read_floats(int64_t first, std::span<float> to) const {
  const int width = size_of(type.value());
  if (type == DType::kF32) return read(first * width, std::as_writable_bytes(to));
  thread_local std::vector<std::byte> raw;
  raw.resize(to.size() * width);
  read(first * width, raw);
  widen(type.value(), raw.data(), to.size(), to.data());
}

}  // namespace linocut
