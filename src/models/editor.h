#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "models/components.h"

namespace linocut {

// How a family's reference pipeline takes pictures with an instruction. `side` is what the request
// says of their size.
class Editor {
 public:
  // A template has it once for each picture, before the prompt.
  static constexpr const char* kPlaceholder = "<|image_pad|>";

  struct Views {
    Image for_vae;
    Image for_tower;
  };

  virtual ~Editor() = default;

  // Of the result, where the request gives none.
  virtual Grid usual_size(std::span<const Grid> references, std::optional<int> side) const = 0;
  virtual Grid size_for_vae(Grid reference, Grid result, std::optional<int> side) const = 0;
  virtual Views views_of(const Image& reference, Grid size_for_vae) const = 0;
  virtual std::string apply_template(const std::string& prompt, int references) const = 0;
};

// The same shape with a square's area, and each side at its nearest multiple.
inline Grid with_area(Grid shape, int side, int multiple) {
  const double aspect = 1.0 * shape.width / shape.height;
  const double width = std::sqrt(1.0 * side * side * aspect);
  const auto nearest = [&](double length) {
    return multiple * std::max<int>(std::nearbyint(length / multiple), 1);
  };
  return {nearest(width), nearest(width / aspect)};
}

}  // namespace linocut
