#pragma once

#include "core/json.h"
#include "linocut/image.h"
#include "service/http.h"

namespace linocut::service {

// The pictures of an edit. They come in the request itself, and never by a path or an address.
struct Uploads {
  std::vector<Input> images;
  Input mask;
};

// From OpenAI's form or its JSON. Gives the other fields.
Json read_edit(const HttpRequest& request, Uploads& uploads);

}  // namespace linocut::service
