#pragma once

#include <span>
#include <vector>

#include "formats/adapter_file.h"
#include "weights/row_math.h"

namespace linocut {

// What a change adds to a weight, computed by rows. A strength scales the whole of it, with the
// effect of any magnitude, as in ComfyUI.
class Delta {
 public:
  // `weight` is the unchanged one, in parts that stand one below another.
  Delta(const Change& change, float strength, std::span<const StoredTensor> weight);

  // `weight` holds the unchanged rows from `first` on.
  void add(int64_t first, std::span<const float> weight, std::span<float> to) const;

 private:
  void add_terms(int64_t first, std::span<const float> weight, std::span<float> to) const;
  void divide_by_column_norms(std::span<const StoredTensor> weight);

  int64_t cols_;
  float strength_;
  std::vector<RowWriter> terms_;  // each adds itself
  float replaced_ = 0;            // the share of the weight that a term takes the place of
  std::vector<float> magnitudes_;
  bool by_column_ = false;
};

}  // namespace linocut
