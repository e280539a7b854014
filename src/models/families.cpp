#include "models/mage_flow/family.h"
#include "models/moss_image/family.h"
#include "models/qwen_image/family.h"
#include "models/z_image/family.h"

namespace linocut {

std::span<const Family> families() {
  static const Family all[] = {z_image::family(), qwen_image::family(), mage_flow::family(),
                               moss_image::family()};
  return all;
}

}  // namespace linocut
