#pragma once

#include <map>
#include <memory>

#include "core/file.h"
#include "linocut/observer.h"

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

bool is_hex(std::string_view text, size_t digits);
inline bool is_sha256(std::string_view text) { return is_hex(text, 64); }

std::string to_hex(uint64_t value);
uint64_t xxh3_of(std::span<const std::byte> bytes, uint64_t seed);
std::string xxh3_of(std::string_view bytes);
std::string sha256_of(const fs::path& path, const Observer& observer);
// Hashes the files side by side, and fails unless each has its SHA-256.
void check_sha256(const std::multimap<fs::path, std::string>& expected, const Observer& observer);

}  // namespace linocut
