#include "evaluate/report/markup.h"

#include <fmt/format.h>

#include <cmath>

#include "image/base64.h"

namespace linocut::report {

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return escaped;
}

std::string percent(double share) {
  return std::isfinite(share) ? fmt::format("{:.2f}%", 100 * share) : "not finite";
}

std::string data_url(const Image& image) {
  return "data:image/png;base64," + to_base64(encode_png(image));
}

}  // namespace linocut::report
