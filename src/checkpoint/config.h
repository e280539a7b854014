#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace linocut {

// A component's JSON settings. Every error names the file and the key. A null counts as absent.
class Config {
 public:
  using Value =
      std::variant<int64_t, bool, std::string, std::vector<int64_t>, std::vector<std::string>>;

  explicit Config(const std::filesystem::path& path);
  Config(std::string_view text, std::string origin);

  const std::string& origin() const { return origin_; }
  // As its file has it.
  const std::string& source() const { return source_; }
  // With some values replaced, unless the first of them is the same already.
  Config resized(const std::vector<std::pair<std::string, Value>>& changes) const;
  // The same, with errors that name another origin.
  Config from(std::string origin) const;
  bool has(const std::string& key) const;
  // The object under `key`, or an empty one.
  Config child(const std::string& key) const;

  int integer(const std::string& key, int least, int most, std::optional<int> fallback = {}) const;
  std::vector<int> integers(const std::string& key, int least, int most) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  std::vector<double> numbers(const std::string& key) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  // Each element of a list, as JSON text.
  std::vector<std::string> items(const std::string& key) const;
  std::string text(const std::string& key, const std::string& fallback = "") const;

  // Refuses any value but `supported`, which is JSON text. An absent key passes.
  void require(const std::string& key, std::string_view supported) const;
  // The same for each element of a list.
  void require_each(const std::string& key, std::string_view supported) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;

 private:
  const nlohmann::json& at(const std::string& key) const;

  std::shared_ptr<const nlohmann::json> values_;
  std::string source_;
  std::string origin_;
  std::string path_;  // of this object in its file, for messages
};

}  // namespace linocut
