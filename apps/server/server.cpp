#include "server/server.h"

#include <microhttpd.h>
#include <poll.h>

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/text.h"

namespace linocut::server {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kMaxConnections = 512;
// Those that were shut to make room take a moment to close.
constexpr unsigned kClosingConnections = 64;
constexpr auto kIdle = 30s;
constexpr auto kWholeRequest = 10s;  // from the end of its first line
constexpr auto kWholeUpload = 120s;
constexpr double kSecondsToDeliver = 10;
// A client that is cut off while it sends may never see the refusal, so this much is read and
// dropped.
constexpr size_t kMostDropped = 64 << 20;

struct Exchange {
  service::HttpRequest request;
  service::HttpResponse response;
  size_t most_bytes = 0;
  std::unique_ptr<MHD_PostProcessor, MHD_Result (*)(MHD_PostProcessor*)> form{
      nullptr, MHD_destroy_post_processor};
  size_t received = 0;
  size_t sent = 0;  // of the body's current part
  bool is_whole = false;
};

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

void follow_connection(void* shared, MHD_Connection* connection, void** /*state*/,
                       MHD_ConnectionNotificationCode event) {
  Connections& connections = static_cast<Server::Shared*>(shared)->connections;
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    connections.add(socket_of(connection), kIdle);
  } else {
    connections.remove(socket_of(connection));
  }
}

void* note_first_line(void* shared, const char* /*uri*/, MHD_Connection* connection) {
  static_cast<Server::Shared*>(shared)->connections.wait_for_client(socket_of(connection),
                                                                    kWholeRequest);
  return nullptr;
}

MHD_Result add_to_form(void* request, MHD_ValueKind /*kind*/, const char* name,
                       const char* /*file*/, const char* /*type*/, const char* /*encoding*/,
                       const char* data, uint64_t offset, size_t count) try {
  constexpr size_t kMostParts = 1000;
  auto& form = static_cast<service::HttpRequest*>(request)->form;
  if (name == nullptr || form.size() > kMostParts) return MHD_NO;
  // A part may first be announced without any of its bytes.
  if (form.empty() || (offset == 0 && !(form.back().first == name && form.back().second.empty())))
    form.emplace_back(name, "");
  form.back().second.append(data, count);
  return MHD_YES;
} catch (const std::exception&) {
  return MHD_NO;
}

std::unique_ptr<Exchange> begin(MHD_Connection* connection, const char* method, const char* path,
                                Server::Shared& shared) {
  const int socket = socket_of(connection);
  auto exchange = std::make_unique<Exchange>();
  exchange->request = {
      .method = method,
      .path = path,
      .peer = numeric_host(
          MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr),
      .client_left = [socket] {
        pollfd closed{socket, POLLRDHUP, 0};
        return poll(&closed, 1, 0) > 0;
      }};
  const auto keep = [](void* request, MHD_ValueKind, const char* key, const char* value) {
    static_cast<service::HttpRequest*>(request)->headers[lowered(key)] =
        value != nullptr ? value : "";
    return MHD_YES;
  };
  MHD_get_connection_values(connection, MHD_HEADER_KIND, keep, &exchange->request);
  exchange->most_bytes = shared.service.most_bytes_of(exchange->request);
  if (exchange->most_bytes <= service::kMaxBodyBytes) return exchange;
  shared.connections.wait_for_client(socket, kWholeUpload);
  if (lowered(exchange->request.header("content-type")).starts_with("multipart/"))
    exchange->form.reset(
        MHD_create_post_processor(connection, 64 << 10, add_to_form, &exchange->request));
  return exchange;
}

// A form is parsed once it is known to be whole and within the limit. A malformed one stays empty.
void parse_form(Exchange& exchange) {
  if (!exchange.form || exchange.received > exchange.most_bytes) return;
  const std::string body = std::exchange(exchange.request.body, {});
  const bool parsed = MHD_post_process(exchange.form.get(), body.data(), body.size()) == MHD_YES;
  if (MHD_destroy_post_processor(exchange.form.release()) != MHD_YES || !parsed)
    exchange.request.form.clear();
}

ssize_t read_stream(void* state, uint64_t /*position*/, char* to, size_t room) try {
  Exchange& exchange = *static_cast<Exchange*>(state);
  std::string& part = exchange.response.body;
  if (exchange.sent == part.size()) {
    part = exchange.response.more();
    exchange.sent = 0;
  }
  if (part.empty()) return MHD_CONTENT_READER_END_OF_STREAM;
  const size_t count = part.copy(to, room, exchange.sent);
  exchange.sent += count;
  return count;
} catch (const std::exception&) {
  return MHD_CONTENT_READER_END_WITH_ERROR;
}

MHD_Result answer(MHD_Connection* connection, Exchange& exchange, Server::Shared& shared) {
  exchange.is_whole = true;
  ++shared.unanswered;
  shared.connections.keep(socket_of(connection));
  parse_form(exchange);
  auto& [status, headers, body, more] = exchange.response = shared.service.answer(exchange.request);
  // Only pictures may take as long as they need to arrive.
  if (status != MHD_HTTP_OK || exchange.request.method != MHD_HTTP_METHOD_POST)
    shared.connections.wait_for_client(socket_of(connection), kIdle);
  MHD_Response* response =
      more ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 64 << 10, read_stream, &exchange,
                                               nullptr)
           : MHD_create_response_from_buffer(body.size(), body.data(), MHD_RESPMEM_PERSISTENT);
  if (response == nullptr) return MHD_NO;
  for (const auto& [name, value] : headers)
    MHD_add_response_header(response, name.c_str(), value.c_str());
  const MHD_Result queued = MHD_queue_response(connection, status, response);
  MHD_destroy_response(response);
  return queued;
}

// Called once for the headers, then for each part of the body, and then once more.
MHD_Result receive(void* shared, MHD_Connection* connection, const char* path, const char* method,
                   const char* /*version*/, const char* part, size_t* bytes, void** state) try {
  if (*state == nullptr) {
    *state = begin(connection, method, path, *static_cast<Server::Shared*>(shared)).release();
    return MHD_YES;
  }
  Exchange& exchange = *static_cast<Exchange*>(*state);
  if (*bytes == 0) return answer(connection, exchange, *static_cast<Server::Shared*>(shared));
  if (exchange.received <= exchange.most_bytes) exchange.request.body.append(part, *bytes);
  exchange.received += std::exchange(*bytes, 0);
  return exchange.received > exchange.most_bytes + kMostDropped ? MHD_NO : MHD_YES;
} catch (const std::exception&) {
  return MHD_NO;
}

void finish(void* shared, MHD_Connection* connection, void** state,
            MHD_RequestTerminationCode /*why*/) {
  static_cast<Server::Shared*>(shared)->connections.wait_for_client(socket_of(connection), kIdle);
  const std::unique_ptr<Exchange> exchange(static_cast<Exchange*>(std::exchange(*state, nullptr)));
  if (exchange && exchange->is_whole) --static_cast<Server::Shared*>(shared)->unanswered;
}

}  // namespace

Server::Server(Listener& listener, service::Service& service)
    : shared_{service, Connections(kMaxConnections)},
      daemon_(MHD_start_daemon(
          MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr,
          nullptr, receive, &shared_, MHD_OPTION_LISTEN_SOCKET, listener.listen(),
          MHD_OPTION_NOTIFY_COMPLETED, finish, &shared_, MHD_OPTION_NOTIFY_CONNECTION,
          follow_connection, &shared_, MHD_OPTION_URI_LOG_CALLBACK, note_first_line, &shared_,
          MHD_OPTION_CONNECTION_LIMIT, kMaxConnections + kClosingConnections,
          MHD_OPTION_CONNECTION_TIMEOUT, static_cast<unsigned>(kIdle.count()), MHD_OPTION_END)) {
  if (daemon_ == nullptr) fail("the server could not start. Close other programs.");
}

Server::~Server() {
  shared_.service.drain();
  const Stopwatch watch;
  while (shared_.unanswered > 0 && watch.seconds() < kSecondsToDeliver)
    std::this_thread::sleep_for(10ms);
  MHD_stop_daemon(daemon_);
}

}  // namespace linocut::server
