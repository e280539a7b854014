#pragma once

#include <functional>

#include "core/json.h"
#include "linocut/observer.h"

namespace linocut {

// Runs `work` in a forked process, and passes on its result or its error.
Json in_own_process(const std::function<Json()>& work, const Observer& observer);

}  // namespace linocut
