#include "image/base64.h"

#include <openssl/evp.h>

namespace linocut {

std::string to_base64(std::string_view bytes) {
  // OpenSSL ends with a zero, for which a string has room.
  std::string base64((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(base64.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  return base64;
}

std::optional<std::string> from_data_url(std::string_view url) {
  constexpr std::string_view kMark = ";base64,";
  if (!url.starts_with("data:") || !url.contains(kMark)) return {};
  url.remove_prefix(url.find(kMark) + kMark.size());
  std::string bytes(url.size(), '\0');
  const int count = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                    reinterpret_cast<const unsigned char*>(url.data()), url.size());
  if (count <= 0) return {};
  bytes.resize(count - (url.ends_with("==") ? 2 : url.ends_with('=') ? 1 : 0));
  return bytes;
}

}  // namespace linocut
