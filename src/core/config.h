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

#include "linocut/error.h"

namespace linocut {

// A setting that is wrong, in a file or in a request.
class FieldError : public Error {
 public:
  FieldError(std::string field, const std::string& message)
      : Error(message), field(std::move(field)) {}

  std::string field;
};

// Settings in JSON. A key may be a path, as in "steps.0.type", and a null counts as absent. Every
// error names the origin, if there is one, and the key.
class Config {
 public:
  using Value =
      std::variant<int64_t, bool, std::string, std::vector<int64_t>, std::vector<std::string>>;

  static constexpr const char* kModelRemedy = "Use a supported model's own config.";

  explicit Config(const std::filesystem::path& path, const char* remedy = kModelRemedy);
  Config(std::string_view text, std::string origin, const char* remedy = kModelRemedy);
  // The values must outlive it.
  static Config view(const nlohmann::json& values, std::string origin, const char* remedy);

  const std::string& origin() const { return origin_; }
  // As its file has it.
  const std::string& source() const { return source_; }
  // With some values replaced, unless the first of them is the same already.
  Config resized(const std::vector<std::pair<std::string, Value>>& changes) const;
  // The same, with errors that name another origin.
  Config from(std::string origin) const;
  const nlohmann::json& at(std::string_view key) const;
  bool has(const std::string& key) const;
  // How many elements a list has.
  int count(const std::string& key) const;
  // The object under `key`, or an empty one.
  Config child(const std::string& key) const;

  int integer(const std::string& key, int least, int most, std::optional<int> fallback = {}) const;
  std::vector<int> integers(const std::string& key, int least, int most) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  std::vector<double> numbers(const std::string& key) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = "") const;

  // Refuses any value but `supported`, which is JSON text. An absent key passes.
  void require(const std::string& key, std::string_view supported) const;
  // The same, where it must be there.
  void demand(const std::string& key, std::string_view supported) const;
  // The same for each element of a list.
  void require_each(const std::string& key, std::string_view supported) const;
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;

 private:
  Config() = default;

  std::shared_ptr<const nlohmann::json> values_;
  std::string source_;
  std::string origin_;
  const char* remedy_ = "";
  std::string path_;  // of this object in its file, for messages
};

}  // namespace linocut
