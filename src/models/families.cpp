#include "models/model.h"
#include "models/z_image/family.h"

namespace linocut {

std::span<const Family> families() {
  static const Family all[] = {z_image::family()};
  return all;
}

}  // namespace linocut
