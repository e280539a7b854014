#include "hub/names.h"

#include <algorithm>

#include "hub/hub.h"

namespace linocut {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The hub forbids "--", which stands for the slash in the name of a cache folder.
bool is_name(std::string_view name) {
  constexpr std::string_view kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.";
  return !name.empty() && name.size() <= 96 && name.find_first_not_of(kLetters) == kNone &&
         name.find_first_not_of("-.") == 0 && name.find_last_not_of("-.") == name.size() - 1 &&
         name.find("--") == kNone && name.find("..") == kNone;
}

}  // namespace

bool hub::is_repository(std::string_view name) {
  const size_t slash = name.find('/');
  return slash != kNone && is_name(name.substr(0, slash)) && is_name(name.substr(slash + 1));
}

bool hub::is_safe_path(std::string_view path) {
  const std::string fenced = "/" + std::string(path) + "/";
  return fenced.find("//") == kNone && fenced.find("/./") == kNone &&
         fenced.find("/../") == kNone &&
         std::none_of(path.begin(), path.end(), [](unsigned char c) { return c < ' '; });
}

std::optional<HubId> parse_hub_id(std::string_view text) {
  HubId id;
  if (const size_t at = text.rfind('@'); at != kNone) {
    id.revision = text.substr(at + 1);
    text = text.substr(0, at);
  }
  if (text.ends_with('/')) text.remove_suffix(1);
  const size_t end = text.find('/', text.find('/') + 1);
  id.repository = text.substr(0, end);
  if (end != kNone) id.path = text.substr(end + 1);
  if (hub::is_repository(id.repository) && hub::is_safe_path(text) &&
      hub::is_safe_path(id.revision)) {
    return id;
  }
  return std::nullopt;
}

}  // namespace linocut
