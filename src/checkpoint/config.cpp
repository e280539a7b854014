#include "checkpoint/config.h"

#include "core/fail.h"
#include "core/json.h"

namespace linocut {
namespace {

bool is_integer_in(const Json& value, int least, int most) {
  return value.is_number_integer() && value.get<double>() >= least && value.get<double>() <= most;
}

}  // namespace

Config::Config(const fs::path& path) : Config(read_file(path), path.string()) {}

Config::Config(std::string_view text, std::string origin)
    : values_(std::make_shared<Json>(parse_json_object(text, origin))),
      source_(text),
      origin_(std::move(origin)) {}

const Json& Config::at(const std::string& key) const {
  static const Json absent;
  const auto found = values_->find(key);
  return found == values_->end() ? absent : *found;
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
  const Json& list = at(key);
  if (!list.is_array() || list.empty() ||
      !std::all_of(list.begin(), list.end(),
                   [&](const Json& value) { return is_integer_in(value, least, most); })) {
    refuse(key, fmt::format("a list of whole numbers from {} to {}", least, most));
  }
  return list;
}

double Config::number(const std::string& key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  if (!at(key).is_number()) refuse(key, "a number");
  return at(key);
}

std::vector<double> Config::numbers(const std::string& key) const {
  const Json& list = at(key);
  if (!list.is_array() || list.empty() ||
      !std::all_of(list.begin(), list.end(), [](const Json& value) { return value.is_number(); })) {
    refuse(key, "a list of numbers");
  }
  return list;
}

std::vector<std::string> Config::items(const std::string& key) const {
  if (!at(key).is_array()) refuse(key, "a list");
  std::vector<std::string> items;
  for (const Json& value : at(key)) items.push_back(value.dump());
  return items;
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

std::string Config::text(const std::string& key, const std::string& fallback) const {
  if (has(key) && !at(key).is_string()) refuse(key, "text");
  return has(key) ? at(key).get<std::string>() : fallback;
}

void Config::require(const std::string& key, std::string_view supported) const {
  if (has(key) && at(key) != Json::parse(supported)) refuse(key, supported);
}

void Config::require_each(const std::string& key, std::string_view supported) const {
  for (const Json& value : at(key)) {
    if (value != Json::parse(supported)) refuse(key, fmt::format("a list of {}", supported));
  }
}

void Config::refuse(const std::string& key, std::string_view expected) const {
  fail("{}: \"{}\" is {:.200}, and linocut supports {}. Use a supported model's own config.",
       origin_, path_ + key, has(key) ? at(key).dump() : "not set", expected);
}

}  // namespace linocut
