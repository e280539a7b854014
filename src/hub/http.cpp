#include "hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>

#include "core/fail.h"
#include "core/text.h"

namespace linocut::hub {
namespace {

struct Transfer {
  CURL* curl;
  const Sink& sink;
  const Observer& observer;
  int64_t offset;
  int64_t received = 0;
  Response response;
  std::exception_ptr thrown;  // an exception must not unwind through libcurl
};

size_t on_header(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  const std::string_view line(data, size);
  Response& response = transfer->response;
  if (line.starts_with("HTTP/")) {
    response.headers.clear();
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &response.status);
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const std::string name = lowered(std::string(line.substr(0, colon)));
    std::string value(line.substr(colon + 1));
    value.erase(0, value.find_first_not_of(" \t"));
    value.erase(value.find_last_not_of(" \t\r\n") + 1);
    if (response.headers.size() < 256) response.headers[name] = value;
  }
  return size;
}

size_t on_body(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  if (!transfer->response.succeeded()) return 0;  // the headers say all there is to know
  try {
    const int64_t start = transfer->response.status == 206 ? transfer->offset : 0;
    transfer->sink(start + transfer->received, {data, size});
    transfer->received += size;
    transfer->observer.throw_if_cancelled();
    return size;
  } catch (...) {
    transfer->thrown = std::current_exception();
    return 0;
  }
}

// Runs about once a second even when nothing arrives.
int on_tick(Transfer* transfer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return transfer->observer.cancelled() ? 1 : 0;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Http::Http(const Settings& settings, const Observer& observer)
    : settings_(settings), observer_(observer), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  if (curl == nullptr) fail("libcurl: cannot start. Reinstall it.");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "linocut");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  // Large files redirect to a storage host, which must not see the token.
  curl_easy_setopt(curl, CURLOPT_UNRESTRICTED_AUTH, 0L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, settings.timeout_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings.timeout_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (!settings.certificates.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings.certificates.c_str());
  }
}

Response Http::get(const std::string& url, int64_t offset, const Sink& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, sink, observer_, offset};
  std::array<char, CURL_ERROR_SIZE> message{};
  std::string authorization = "Authorization: Bearer " + settings_.token;
  curl_slist headers{authorization.data(), nullptr};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, settings_.token.empty() ? nullptr : &headers);
  curl_easy_setopt(curl, CURLOPT_RANGE, offset > 0 ? fmt::format("{}-", offset).c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, message.data());
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);

  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code == CURLE_ABORTED_BY_CALLBACK) throw Cancelled();
  // A write error is on_body() declining an error page.
  if (code != CURLE_OK && code != CURLE_WRITE_ERROR) {
    transfer.response.failure = message[0] != '\0' ? message.data() : curl_easy_strerror(code);
  }
  return std::move(transfer.response);
}

std::string Http::escape(const std::string& text) const {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(curl_.get(), text.c_str(), text.size()), curl_free);
  return escaped.get();
}

}  // namespace linocut::hub
