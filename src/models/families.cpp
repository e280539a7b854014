#include "models/family.h"

// Each is a function in its folder's family.cpp.
#define LINOCUT_FAMILIES z_image_family, qwen_image_family, mage_flow_family, moss_image_family

namespace linocut {

using Describe = Family();
Describe LINOCUT_FAMILIES;

std::span<const Family> families() {
  static const std::vector all = [](auto... describe) {
    return std::vector{describe()...};
  }(LINOCUT_FAMILIES);
  return all;
}

}  // namespace linocut
