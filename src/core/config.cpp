#include "core/config.h"

#include <charconv>
#include <cmath>
#include <ranges>

#include "core/fail.h"
#include "core/json.h"

namespace linocut {
namespace {

// Spreadsheets and data frames write 8 as 8.0.
bool is_integer_in(const Json& value, int least, int most) {
  const double real = value.is_number() ? value.get<double>() : NAN;
  return real == std::floor(real) && real >= least && real <= most;
}

}  // namespace

Config::Config(const fs::path& path, const char* remedy)
    : Config(read_file(path), path.string(), remedy) {}

Config::Config(std::string_view text, std::string origin, const char* remedy)
    : values_(std::make_shared<Json>(parse_json_object(text, origin))),
      source_(text),
      origin_(std::move(origin)),
      remedy_(remedy) {}

Config Config::view(const Json& values, std::string origin, const char* remedy) {
  Config config;
  config.values_ = {std::shared_ptr<void>(), &values};
  config.origin_ = std::move(origin);
  config.remedy_ = remedy;
  return config;
}

const Json& Config::at(std::string_view key) const {
  static const Json absent;
  const Json* value = values_.get();
  for (const auto range : std::views::split(key, '.')) {
    const std::string part(range.begin(), range.end());
    size_t index = SIZE_MAX;
    std::from_chars(part.data(), part.data() + part.size(), index);
    const bool listed = value->is_array() && index < value->size();
    value = listed ? &(*value)[index] : value->contains(part) ? &(*value)[part] : &absent;
  }
  return *value;
}

int Config::count(const std::string& key) const {
  if (!at(key).is_array()) refuse(key, "a list");
  return at(key).size();
}

Config Config::resized(const std::vector<std::pair<std::string, Value>>& changes) const {
  Json values = *values_;
  for (const auto& [key, value] : changes) {
    values[key] = std::visit([](const auto& held) { return Json(held); }, value);
    if (key == changes[0].first && values[key] == at(key)) return *this;
  }
  return {values.dump(2, ' ', false, Json::error_handler_t::replace) + "\n", origin_};
}

Config Config::from(std::string origin) const {
  Config config = *this;
  config.origin_ = std::move(origin);
  return config;
}

bool Config::has(const std::string& key) const { return !at(key).is_null(); }

Config Config::child(const std::string& key) const {
  if (has(key) && !at(key).is_object()) refuse(key, "an object");
  Config child(has(key) ? at(key).dump() : "{}", origin_);
  child.path_ = path_ + key + ".";
  return child;
}

int Config::integer(const std::string& key, int least, int most,
                    std::optional<int> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!is_integer_in(at(key), least, most)) {
    refuse(key, least == most ? std::to_string(least)
                              : fmt::format("a whole number from {} to {}", least, most));
  }
  return at(key);
}

std::vector<int> Config::integers(const std::string& key, int least, int most) const {
  std::vector<int> list(std::max(count(key), 1));
  for (size_t i = 0; i < list.size(); ++i)
    list[i] = integer(fmt::format("{}.{}", key, i), least, most);
  return list;
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!at(key).is_number() || !std::isfinite(at(key).get<float>())) refuse(key, "a number");
  return at(key);
}

std::vector<double> Config::numbers(const std::string& key) const {
  std::vector<double> list(std::max(count(key), 1));
  for (size_t i = 0; i < list.size(); ++i) list[i] = number(fmt::format("{}.{}", key, i));
  return list;
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) refuse(key, "a number above 0");
  return value;
}

bool Config::flag(const std::string& key, bool fallback) const {
  if (has(key) && !at(key).is_boolean()) refuse(key, "true or false");
  return has(key) ? at(key).get<bool>() : fallback;
}

std::string Config::text(const std::string& key, const std::optional<std::string>& fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!at(key).is_string()) refuse(key, "text");
  return at(key);
}

void Config::require(const std::string& key, std::string_view supported) const {
  if (has(key)) demand(key, supported);
}

void Config::demand(const std::string& key, std::string_view supported) const {
  if (at(key) != Json::parse(supported)) refuse(key, supported);
}

void Config::require_each(const std::string& key, std::string_view supported) const {
  for (const Json& value : at(key)) {
    if (value != Json::parse(supported)) refuse(key, fmt::format("a list of {}", supported));
  }
}

void Config::refuse(const std::string& key, std::string_view expected) const {
  const std::string found = !has(key)                       ? "not set"
                            : is_nested_too_deeply(at(key)) ? "nested too deeply"
                                                            : to_text(at(key));
  throw FieldError(
      key.substr(0, key.find('.')),
      fmt::format("{}{}{}{} must be {}, and is {:.100}.{}{}", origin_, origin_.empty() ? "" : ": ",
                  path_, key, expected, found, *remedy_ == '\0' ? "" : " ", remedy_));
}

}  // namespace linocut
