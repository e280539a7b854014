// A request's JSON, and then the headers that decide who may send it.
#include <cstdlib>

#include "harness.h"
#include "requests/fields.h"
#include "service/access.h"

namespace linocut::fuzz {

void run(std::string_view input) {
  const auto parts = split(input, 4);
  const Json fields = to_fields(read_series(parse_json_object(parts[0], "the body")));
  try {
    if (to_fields(read_series(Json::parse(to_text(fields)))) != fields) std::abort();
  } catch (const Error&) {
    std::abort();
  }
  service::HttpRequest request{.peer = "127.0.0.1"};
  request.headers["host"] = parts[1];
  request.headers["origin"] = parts[2];
  request.headers["authorization"] = parts[3];
  service::require_same_site(request);
  service::require_key(request, parts[3].empty() ? "" : "key");
}

}  // namespace linocut::fuzz
