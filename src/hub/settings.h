#pragma once

#include <string>

#include "core/file.h"

namespace linocut::hub {

struct Settings {
  fs::path cache;
  fs::path own_cache;        // for files from elsewhere than the hub
  std::string endpoint;      // without a final slash
  std::string token;         // or empty
  std::string token_origin;  // the variable or file, which messages name in the token's place
  std::string certificates;  // a file of trusted authorities, or empty for the system's
  long timeout_seconds = 10;
  bool offline = false;
};

// From the environment, with the meaning and precedence that huggingface_hub gives each variable.
Settings read_settings();

}  // namespace linocut::hub
