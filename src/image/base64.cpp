#include "image/base64.h"

#include <openssl/evp.h>

namespace linocut {

std::string png_in_base64(const Image& image) {
  const std::string png = encode_png(image);
  // OpenSSL ends with a zero, for which a string has room.
  std::string base64((png.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(base64.data()),
                  reinterpret_cast<const unsigned char*>(png.data()), png.size());
  return base64;
}

}  // namespace linocut
