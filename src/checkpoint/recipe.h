#pragma once

#include <map>

#include "core/tensor.h"
#include "linocut/quantization.h"

namespace linocut {

// What was decided for one large layer. With the dense weights, it determines every stored byte.
struct LayerRecipe {
  Scheme scheme = Scheme::kNone;  // never kAuto
  std::vector<float> smoothing;   // optional: the input is multiplied by it, the weight divided
  std::optional<double> error;    // measured, as a share of the output
  // Of the attention that follows, if the layer gives queries, keys and values.
  bool eight_bit_attention = false;
  std::optional<double> attention_error;  // what 8 bits cost it, whether or not it takes them
};

// With fewer tokens, packing takes more time than 8-bit attention saves.
constexpr int kLeastEightBitTokens = 3072;

// By "component/layer".
using Recipe = std::map<std::string, LayerRecipe>;

struct SchemeForm {
  DType weight = DType::kBf16;
  DType input = DType::kBf16;
  int rotation = 1;

  bool operator==(const SchemeForm&) const = default;
};

inline SchemeForm form_of(Scheme scheme, int64_t inputs) {
  int group = 256;
  while (inputs % group != 0) group /= 4;
  switch (scheme) {
    case Scheme::kInt8:
      return {DType::kInt8, DType::kInt8, group};
    case Scheme::kNvfp4:
      return {DType::kFp4, DType::kInt8, group};
    case Scheme::kFp8:
    case Scheme::kFp8Calibrated:
      return {DType::kFp8, DType::kFp8};
    case Scheme::kFp8WeightOnly:
      return {DType::kFp8, DType::kBf16};
    default:
      return {};
  }
}

}  // namespace linocut
