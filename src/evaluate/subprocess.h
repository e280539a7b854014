#pragma once

#include "core/json.h"
#include "linocut/observer.h"

namespace linocut {

// Starts linocut_probe, and passes on its result or its error, and its progress. It is no fork,
// since the caller may have threads and a card that a fork cannot use.
Json in_own_process(const Json& task, Observer& observer);

// That program's side. Gives its exit status.
int answer_parent(Json (*work)(const Json& task, Observer& observer));

}  // namespace linocut
