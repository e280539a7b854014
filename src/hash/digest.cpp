#include "hash/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <xxhash.h>
#ifdef LINOCUT_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

#include <algorithm>

#include "core/fail.h"
#include "core/parallel.h"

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

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

uint64_t xxh3_of(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string to_hex(uint64_t value) { return fmt::format("{:016x}", value); }

std::string xxh3_of(std::string_view bytes) {
  return to_hex(XXH3_64bits(bytes.data(), bytes.size()));
}

std::string sha256_of(const fs::path& path, const Observer& observer) {
  Digest hash;
  const File file = File::open(path);
  std::vector<std::byte> buffer(256 << 10);
  for (int64_t offset = 0, size = file.size(); offset < size; offset += buffer.size()) {
    observer.throw_if_cancelled();
    const auto part = std::span(buffer).first(std::min<int64_t>(buffer.size(), size - offset));
    file.read(offset, part);
    hash.add(part.data(), part.size());
  }
  return hash.finish();
}

void check_sha256(const std::multimap<fs::path, std::string>& expected, const Observer& observer) {
  parallel_for(expected.size(), std::clamp<int>(expected.size(), 1, worker_count()),
               [&](int64_t index, int) {
                 const auto& [path, hash] = *std::next(expected.begin(), index);
                 const std::string found = sha256_of(path, observer);
                 if (found == hash) return;
                 fail(
                     "{}: its SHA-256 is {}, and should be {}. It is damaged, or another file: "
                     "download it again.",
                     path.string(), found, hash);
               });
}

}  // namespace linocut
