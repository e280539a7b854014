// linocut_test_hub ID [has=PATH | fetch=PATH,PATH... | cancel=BYTES]...
// Takes the steps in order, and prints one JSON array for each event. It sleeps a hundredth of
// the time that the library asks for, and reports the whole. CANCEL_AFTER=SECONDS of that cancels.

#include "hub/hub.h"

#include <cstdlib>
#include <ctime>
#include <iostream>
#include <limits>
#include <sstream>

#include "core/json.h"

namespace {

template <typename... Fields>
void print(const Fields&... fields) {
  std::cout << linocut::Json::array({fields...}) << std::endl;
}

double slept = 0;

struct Printer : linocut::Observer {
  int64_t bytes = 0;
  int64_t cancel_at = std::numeric_limits<int64_t>::max();

  void progress(std::string_view stage, int64_t done, int64_t total) override {
    bytes = done;
    print(stage, done, total);
  }
  void notice(std::string_view message) override { print("notice", message); }
  bool cancelled() const override {
    const char* limit = std::getenv("CANCEL_AFTER");
    return bytes >= cancel_at || (limit != nullptr && slept >= std::stod(limit));
  }
};

std::vector<std::string> split(const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, ',');) parts.push_back(part);
  return parts;
}

}  // namespace

extern "C" int nanosleep(const timespec* time, timespec* /*left*/) {
  slept += time->tv_sec + time->tv_nsec / 1e9;
  const timespec brief{time->tv_sec / 100, time->tv_nsec / 100};
  return clock_nanosleep(CLOCK_MONOTONIC, 0, &brief, nullptr);
}

int main(int count, char** arguments) try {
  const auto id = linocut::parse_hub_id(count > 1 ? arguments[1] : "");
  if (!id) return 2;
  print("id", id->repository, id->path, id->revision);
  if (count == 2) return 0;

  std::atexit([] { std::cout << R"(["slept", )" << slept << "]\n"; });
  Printer printer;
  linocut::HubSnapshot snapshot(*id, printer);
  print("snapshot", snapshot.commit(), snapshot.folder().string());
  for (const std::string step : std::span(arguments + 2, count - 2)) {
    const std::string value = step.substr(step.find('=') + 1);
    if (step.starts_with("has=")) print("has", snapshot.has(value));
    if (step.starts_with("fetch=")) snapshot.fetch(split(value));
    if (step.starts_with("cancel=")) printer.cancel_at = std::stoll(value);
  }
} catch (const linocut::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (const linocut::Cancelled&) {
  return 130;
} catch (const std::exception& error) {
  std::cerr << "unexpected: " << error.what() << '\n';
  return 3;
}
