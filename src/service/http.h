#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "linocut/error.h"

// What passes between the service and whatever speaks HTTP for it.
namespace linocut::service {

struct HttpRequest {
  std::string method;
  std::string path;
  std::string peer;                            // a numeric address
  std::map<std::string, std::string> headers;  // names in lower case
  std::string body;                            // which may be cut once it is past the limit
  std::function<bool()> client_left;
  // In place of the body, if that is multipart/form-data and within the limit.
  std::vector<std::pair<std::string, std::string>> form;

  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

struct HttpResponse {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  // Optional. Waits for the next part of the body, and gives "" at its end.
  std::function<std::string()> more;
};

// Its message is for the client, and so names no path.
class Refusal : public Error {
 public:
  Refusal(int status, std::string code, const std::string& message, std::string field = "")
      : Error(message), status(status), code(std::move(code)), field(std::move(field)) {}

  int status;
  std::string code;
  std::string field;
};

}  // namespace linocut::service
