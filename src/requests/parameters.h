#pragma once

#include "linocut/pipeline.h"

namespace linocut {

// The text that image viewers and web interfaces know. It names no path, since pictures get shared.
std::string parameters_text(const Request& request, const Settings& settings,
                            const ModelInfo& model, int strips);

}  // namespace linocut
