#pragma once

#include <string>

#include "linocut/pipeline.h"

namespace linocut {

// Moves each <lora:NAME:WEIGHT> from the prompt to the request's LoRAs. If one of those has that
// name already, the tag only sets its weight.
void take_lora_tags(Request& request);

// The last name in its path, without the extension of a file of weights.
std::string name_of_lora(const std::string& file);

}  // namespace linocut
