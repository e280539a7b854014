#pragma once

#include "service/options.h"
#include "service/queue.h"

namespace linocut::service {

// All that the server answers, without its sockets. Safe for many threads.
class Service {
 public:
  // Loads the model, and checks each LoRA against it.
  Service(Options options, Observer& log);

  const std::string& model_name() const { return options_.name; }
  // Waits for the images, unless they are to be streamed.
  HttpResponse answer(const HttpRequest& request);
  // Until it is drained, or the device is lost.
  bool is_serving() const { return !queue_.is_closed(); }
  // Refuses new work, and returns when the rest is drawn.
  void drain() { queue_.close(); }

 private:
  HttpResponse route(const HttpRequest& request);
  HttpResponse generate(const HttpRequest& request);

  Options options_;
  Metrics metrics_;
  Queue queue_;
  Json model_;
};

}  // namespace linocut::service
