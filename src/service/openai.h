#pragma once

#include "service/options.h"
#include "service/queue.h"

// The JSON of OpenAI's image API.
namespace linocut::service {

struct Order {
  Series series;
  bool as_url = false;
  bool stream = false;
  int previews = 0;
};

// Throws a Refusal for all that can be known before drawing.
Order read_order(const HttpRequest& request, bool edits, const Options& options,
                 const Pipeline& pipeline);
void require_model(const Json& name, const Options& options);

// One of a response's "data".
std::string image_entry(const Picture& picture, const Order& order);
std::string images_body(const std::vector<std::string>& entries,
                        const std::vector<std::string>& notes);
std::string image_event(const Delivery& picture, const std::vector<std::string>& notes, bool edits);
std::string error_body(const Refusal& refusal);
Json model_entry(const Options& options, const ModelInfo& model, const Settings& defaults);

}  // namespace linocut::service
