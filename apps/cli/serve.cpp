#include <malloc.h>

#include <thread>

#include "commands.h"
#include "core/fail.h"
#include "server/server.h"
#include "service/access.h"

namespace linocut::cli {

Report run_serve(const Arguments& arguments, Terminal& terminal) {
  // With a heap for each few threads, each would keep the most that its connections ever needed.
  mallopt(M_ARENA_MAX, 1);
  service::Options options = arguments.service;
  options.pipeline = arguments.pipeline;
  options.defaults = arguments.series.request;
  server::Listener listener(arguments.host, arguments.port);
  if (options.api_key.empty() && !service::is_loopback(listener.address())) {
    fail(
        "other machines could reach {}, so it needs an API key. Set LINOCUT_API_KEY, or leave out "
        "--host.",
        listener.url());
  }
  service::Service service(options, terminal);
  const Stopwatch watch;
  {
    const server::Server server(listener, service);
    terminal.print(fmt::format("Serving {} at {}", service.model_name(), listener.url()));
    while (!terminal.cancelled()) {
      if (service.has_lost_device()) fail("the card has failed. Start the server again.");
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    terminal.print(
        "Stopping once the accepted requests are answered. A second Ctrl-C stops at once.");
  }
  return {{{"model", service.model_name()}, {"url", listener.url()}, {"seconds", watch.seconds()}}};
}

}  // namespace linocut::cli
