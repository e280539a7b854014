#include "weights/likeness.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "formats/encoded.h"

namespace linocut {
namespace {

// Relative distances that rounding explains: BF16 moves a value by at most 0.4%, E5M2 by about 5%
// and Q2_K by about 30%. Unrelated weights are 140% apart.
constexpr double kDenseRounding = 0.005;
constexpr double kEightBitRounding = 0.15;
constexpr double kCoarseRounding = 0.6;
// FP16 loses its precision below this.
constexpr double kLeastSize = 1e-4;

bool is_wide(const StoredTensor& tensor) {
  const std::string& type = tensor.type_name;
  return type == "BF16" || type == "F16" || type == "F32" || type == "F64";
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double difference = 0;
  double size = kLeastSize * kLeastSize * a.size();
  for (size_t i = 0; i < a.size(); ++i) {
    difference += std::pow(a[i] - b[i], 2);
    size += (std::pow(a[i], 2) + std::pow(b[i], 2)) / 2;
  }
  return std::sqrt(difference / size);
}

double precision_of(const TensorSet& set) {
  double bytes = 0;
  double elements = 0;
  for (const auto& [name, tensor] : set.tensors) {
    if (!tensor.type) continue;
    bytes += packed_bytes(*tensor.type, tensor.elements());
    elements += tensor.elements();
  }
  return std::round(16 * bytes / elements) / 2;
}

}  // namespace

Likeness::Likeness(const TensorSet& stored, const BoundComponent& decoded)
    : bits_(precision_of(stored)) {
  for (const Binding& binding : decoded.all())
    samples_[binding.name].tensor = linocut::decoded(binding.values);
}

void Likeness::read_rows() {
  for (auto& [name, sample] : samples_) {
    sample.row.resize(sample.tensor.row_elements());
    sample.tensor.read_floats(0, sample.row);
  }
}

bool Likeness::is_same_model(const Likeness& other) const {
  if (samples_.size() != other.samples_.size()) return false;
  // A single quantized row may be far off, so those are judged together.
  double total = 0;
  int quantized = 0;
  for (const auto& [name, ours] : samples_) {
    const auto theirs = other.samples_.find(name);
    if (theirs == other.samples_.end() || theirs->second.tensor.shape != ours.tensor.shape)
      return false;
    const double apart = distance(ours.row, theirs->second.row);
    if (!is_wide(ours.tensor) || !is_wide(theirs->second.tensor)) {
      total += apart;
      ++quantized;
    } else if (apart > kDenseRounding) {
      return false;
    }
  }
  return total <=
         quantized * (std::min(bits_, other.bits_) >= 8 ? kEightBitRounding : kCoarseRounding);
}

}  // namespace linocut
