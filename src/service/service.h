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
  // From its headers. Only a client that may use the service gets room for pictures.
  size_t most_bytes_of(const HttpRequest& request) const;
  // Waits for the images, unless they are to be streamed.
  HttpResponse answer(const HttpRequest& request);
  // Empty until it is drained, the device is lost, or the model's files have changed.
  std::optional<Refusal> refusal() const { return queue_.refusal(); }
  bool has_lost_device() const { return queue_.has_lost_device(); }
  // Refuses new work, and returns when the rest is drawn.
  void drain() { queue_.close(); }

 private:
  HttpResponse page(const HttpRequest& request);
  HttpResponse health(const HttpRequest& request);
  HttpResponse models(const HttpRequest& request);
  HttpResponse metrics(const HttpRequest& request);
  HttpResponse generate(const HttpRequest& request);

  Options options_;
  Metrics metrics_;
  Queue queue_;
  Json model_;
};

}  // namespace linocut::service
