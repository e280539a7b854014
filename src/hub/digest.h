#pragma once

#include <cstddef>
#include <memory>
#include <string>

struct evp_md_ctx_st;

namespace linocut {

// A running hash, by OpenSSL's name for it.
class Digest {
 public:
  explicit Digest(const char* algorithm = "SHA256");

  Digest& add(const void* bytes, size_t count);
  // In hex. Nothing may be added afterwards.
  std::string finish();

 private:
  std::shared_ptr<evp_md_ctx_st> state_;
};

}  // namespace linocut
