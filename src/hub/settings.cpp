#include "hub/settings.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/fail.h"
#include "core/text.h"

namespace linocut::hub {
namespace {

std::string variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool is_on(const char* name) {
  const std::string value = lowered(variable(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// No shell expands the tilde in a container's or a service's environment.
fs::path path_variable(const char* name, const fs::path& otherwise) {
  const std::string path = variable(name, otherwise);
  return path.starts_with("~/") ? variable("HOME", "~") + path.substr(1) : path;
}

void read_token(const fs::path& file, Settings& settings) {
  settings.token = variable("HF_TOKEN");
  settings.token_origin = "HF_TOKEN";
  std::error_code ignored;
  if (settings.token.empty() && fs::exists(file, ignored)) {
    settings.token = read_file(file, 1 << 16);
    settings.token_origin = file;
  }
  // A line break would end the header that carries the token.
  std::erase_if(settings.token, [](unsigned char c) { return c <= ' '; });
}

}  // namespace

Settings read_settings() {
  const fs::path caches = path_variable("XDG_CACHE_HOME", "~/.cache");
  const fs::path home = path_variable("HF_HOME", caches / "huggingface");
  Settings settings{
      .cache = path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", home / "hub")),
      .own_cache = caches / "linocut",
      .endpoint = variable("HF_ENDPOINT", "https://huggingface.co"),
      .certificates = variable("SSL_CERT_FILE"),
      .offline = is_on("HF_HUB_OFFLINE")};
  if (settings.cache.native().starts_with("~/")) {
    fail("HOME: is not set, so the model cache cannot be found. Set HF_HOME to a folder.");
  }
  if (settings.offline) return settings;

  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    fail("HF_ENDPOINT: {:?} is not a URL. Start it with https:// or http://.", settings.endpoint);
  }
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  if (const std::string text = variable("HF_HUB_DOWNLOAD_TIMEOUT"); !text.empty()) {
    settings.timeout_seconds = std::min(std::strtol(text.c_str(), nullptr, 10), 86400L);
    if (settings.timeout_seconds < 1) {
      fail("HF_HUB_DOWNLOAD_TIMEOUT: is {:?}. Set it to 1 or more seconds.", text);
    }
  }
  if (!is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
    read_token(path_variable("HF_TOKEN_PATH", home / "token"), settings);
  }
  return settings;
}

}  // namespace linocut::hub
