#pragma once

#include "linocut/pipeline.h"
#include "linocut/verification.h"

namespace linocut {

Request with_every_step(Request request);

// Draws each request with every step computed, with `fast`, and with fewer steps that cost as much
// as that. The distances are left to the caller.
std::vector<ShortcutTrial> try_shortcut(const PipelineOptions& options,
                                        const std::vector<Request>& requests, Observer& observer);

}  // namespace linocut
