#include "service/service.h"

#include <fnmatch.h>

#include <algorithm>

#include "catalog/location.h"
#include "core/fail.h"
#include "service/access.h"
#include "service/openai.h"

namespace linocut::service {
namespace {

constexpr const char* kGenerations = "/v1/images/generations";
constexpr const char* kEdits = "/v1/images/edits";
constexpr const char* kPage =
#include "page.inc"
    ;
constexpr const char* kPagePolicy =
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; script-src "
    "'unsafe-inline'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors "
    "'none'";

HttpResponse respond(std::string body, const char* type = "application/json") {
  return {200,
          {{"Content-Type", type},
           {"Cache-Control", "no-store"},
           {"X-Content-Type-Options", "nosniff"}},
          std::move(body)};
}

HttpResponse refuse(const Refusal& refusal, const char* method) {
  HttpResponse response = respond(error_body(refusal));
  response.status = refusal.status;
  if (refusal.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (refusal.status == 405) response.headers["Allow"] = method;
  if (refusal.status == 429) response.headers["Retry-After"] = "1";
  // OpenAI's clients would ask twice more for what fails the same way each time.
  if (refusal.status == 500) response.headers["X-Should-Retry"] = "false";
  return response;
}

// Server-sent events. Progress goes in comments, which OpenAI's clients pass over.
class Events {
 public:
  Events(std::shared_ptr<Queue::Ticket> ticket, std::function<bool()> client_left, bool edits)
      : ticket_(std::move(ticket)), client_left_(std::move(client_left)), edits_(edits) {}

  std::string operator()() {
    constexpr double kLongestSilence = 5;
    const Stopwatch silence;
    std::string events;
    while (events.empty() && ticket_ && !client_left_()) {
      const News news = ticket_->wait();
      const std::string status =
          news.jobs_ahead > 0 ? fmt::format(": waiting {}\n\n", news.jobs_ahead)
                              : fmt::format(": step {} of {}\n\n", news.steps_done, news.steps);
      if (status != status_ || silence.seconds() > kLongestSilence) events = status_ = status;
      for (const Delivery& picture : news.pictures)
        events += image_event(picture, news.notes, edits_);
      if (news.failure)
        events += fmt::format("event: error\ndata: {}\n\n", error_body(*news.failure));
      if (news.ended) ticket_.reset();
    }
    if (events.empty()) ticket_.reset();
    return events;
  }

 private:
  std::shared_ptr<Queue::Ticket> ticket_;
  std::function<bool()> client_left_;
  bool edits_;
  std::string status_;
};

}  // namespace

Service::Service(Options options, Observer& log)
    : options_(std::move(options)), queue_(options_.pipeline, options_.max_queue, metrics_, log) {
  if (!std::ranges::all_of(options_.api_key, [](unsigned char c) { return std::isgraph(c); }))
    fail(
        "the API key has a space or a line's end in it, or is not ASCII, so no client could send "
        "it. Check how it is set.");
  Pipeline& pipeline = queue_.pipeline();
  const Settings defaults = pipeline.settle(options_.defaults);
  // What the server draws by default is within its limits.
  options_.max_pixels = std::max(options_.max_pixels, defaults.width * defaults.height);
  options_.max_steps = std::max(options_.max_steps, defaults.steps);
  if (options_.name.empty()) options_.name = pipeline.info().name;
  model_ = model_entry(options_, pipeline.info(), defaults);
  for (auto& [name, file] : options_.loras) {
    const Location location = Location::resolve(pipeline.find({file}).file, log);
    if (location.is_file()) file = fs::absolute(location.fetch());
    // One that distils is refused without steps and guidance.
    Request request = settled(options_.defaults, defaults);
    request.loras = {{file}};
    pipeline.load(request);
  }
  pipeline.load(options_.defaults);
  metrics_.set_peak_bytes(pipeline.usage().peak_bytes);
}

size_t Service::most_bytes_of(const HttpRequest& request) const try {
  require_same_site(request);
  require_key(request, options_.api_key);
  return request.path == kEdits ? kMaxUploadBytes : kMaxBodyBytes;
} catch (const Refusal&) {
  return 0;
}

HttpResponse Service::generate(const HttpRequest& request) {
  if (const size_t most = most_bytes_of(request); request.body.size() > most)
    throw Refusal(413, "body_too_large", fmt::format("The body may have {} bytes.", most));
  const bool edits = request.path == kEdits;
  const Order order = read_order(request, edits, options_, queue_.pipeline());
  const auto ticket = std::make_shared<Queue::Ticket>(queue_, order.series, order.previews);
  if (order.stream) {
    HttpResponse response = respond("", "text/event-stream");
    response.more = Events(ticket, request.client_left, edits);
    return response;
  }
  std::vector<std::string> entries;
  while (!request.client_left()) {
    const News news = ticket->wait();
    if (news.failure) throw Refusal(*news.failure);
    for (const Picture& picture : news.pictures) entries.push_back(image_entry(picture, order));
    if (news.ended) return respond(images_body(entries, news.notes));
  }
  throw Refusal(499, "client_left", "The client closed its connection.");
}

HttpResponse Service::page(const HttpRequest& /*request*/) {
  HttpResponse response = respond(kPage, "text/html; charset=utf-8");
  response.headers["Content-Security-Policy"] = kPagePolicy;
  return response;
}

HttpResponse Service::health(const HttpRequest& /*request*/) {
  if (const std::optional<Refusal> refusal = queue_.refusal()) throw Refusal(*refusal);
  return respond(R"({"status":"ok"})");
}

HttpResponse Service::models(const HttpRequest& request) {
  const size_t slash = request.path.find('/', std::size("/v1/"));
  if (slash == std::string::npos)
    return respond(to_text(Json{{"object", "list"}, {"data", Json::array({model_})}}));
  require_model(request.path.substr(slash + 1), options_);
  return respond(to_text(model_));
}

HttpResponse Service::metrics(const HttpRequest& /*request*/) {
  return respond(metrics_.text(queue_.waiting(), queue_.is_drawing()),
                 "text/plain; version=0.0.4; charset=utf-8");
}

HttpResponse Service::answer(const HttpRequest& request) {
  static constexpr struct Route {
    const char* method;
    const char* path;
    HttpResponse (Service::*answer)(const HttpRequest&);
    bool open = false;  // it tells nothing and does nothing, so a link or a probe may reach it
  } kRoutes[] = {
      {"GET", "/", &Service::page, true},         {"GET", "/health", &Service::health, true},
      {"POST", kGenerations, &Service::generate}, {"POST", kEdits, &Service::generate},
      {"GET", "/v1/models", &Service::models},    {"GET", "/v1/models/*", &Service::models},
      {"GET", "/metrics", &Service::metrics}};
  const Route* route = std::ranges::find_if(kRoutes, [&](const Route& known) {
    return fnmatch(known.path, request.path.c_str(), 0) == 0;
  });
  const bool known = route != std::end(kRoutes);
  HttpResponse response;
  try {
    if (!known || !route->open) {
      require_same_site(request);
      require_key(request, options_.api_key);
    }
    if (!known)
      throw Refusal(404, "unknown_url",
                    fmt::format("There is nothing at this path. Images are at {}.", kGenerations));
    if ((request.method == "HEAD" ? "GET" : request.method) != route->method)
      throw Refusal(405, "wrong_method", fmt::format("This path takes {}.", route->method));
    response = (this->*route->answer)(request);
  } catch (const Refusal& refusal) {
    response = refuse(refusal, known ? route->method : "");
  } catch (const std::exception&) {
    response = refuse(
        {500, "server_error", "The server is out of memory or threads. Try again later."}, "");
  }
  if (request.path == kGenerations || request.path == kEdits)
    metrics_.count_response(response.status);
  return response;
}

}  // namespace linocut::service
