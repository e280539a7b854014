#include "hub/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <vector>

#include "core/fail.h"

namespace linocut {

Digest::Digest(const char* algorithm) : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (EVP_DigestInit_ex(state_.get(), EVP_get_digestbyname(algorithm), nullptr) != 1) {
    fail("OpenSSL: cannot compute {}. Check its configuration.", algorithm);
  }
}

Digest& Digest::add(const void* bytes, size_t count) {
  EVP_DigestUpdate(state_.get(), bytes, count);
  return *this;
}

std::string Digest::finish() {
  std::vector<unsigned char> digest(EVP_MD_CTX_size(state_.get()));
  EVP_DigestFinal_ex(state_.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace linocut
