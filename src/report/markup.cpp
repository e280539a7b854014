#include "report/markup.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <cmath>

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
  const std::string png = encode_png(image);
  // OpenSSL ends with a zero, for which a string has room.
  std::string base64((png.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(base64.data()),
                  reinterpret_cast<const unsigned char*>(png.data()), png.size());
  return "data:image/png;base64," + base64;
}

}  // namespace linocut::report
