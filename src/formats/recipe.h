#pragma once

#include <map>

#include "formats/schemes.h"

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

}  // namespace linocut
