// The commands, and their exit statuses.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <iostream>

#include "core/fail.h"
#include "core/json.h"
#include "options.h"

namespace linocut::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
constexpr int kSignalled = 128;

struct Command {
  const char* name;
  const char* help;
  void (*add_options)(CLI::App&, Arguments&);
  Report (*run)(const Arguments&, Terminal&);
};

constexpr Command kCommands[] = {
    {"generate", "Draw images from a prompt, or from a file of them", add_generate, run_generate},
    {"quantize", "Write a quantized, self-contained checkpoint", add_quantize, run_quantize},
    {"verify", "Check a checkpoint, and measure it against the dense model", add_verify,
     run_verify},
    {"compare", "Measure the distance between two images",
     [](CLI::App& command, Arguments& arguments) { add_compare(command, arguments.compare); },
     [](const Arguments& arguments, Terminal& terminal) {
       return run_compare(arguments.compare, terminal);
     }},
    {"inspect", "Check a model's files, and say what it holds and needs", add_inspect, run_inspect},
    {"bench", "Time the stages of an image", add_bench, run_bench},
    {"serve", "Answer OpenAI's image API, with a page to draw on", add_serve, run_serve}};

int execute(const Command& command, const Arguments& arguments, bool json) {
  Terminal terminal;
  const auto report_failure = [&](const std::string& message, int status) {
    terminal.print("linocut: " + message);
    if (json) std::cout << to_text(Fields{{"error", message}}) << '\n';
    return status;
  };
  try {
    const Report report = command.run(arguments, terminal);
    std::cout << (json ? to_text(report.fields) + "\n" : report.text);
    return report.passed ? 0 : kFailed;
  } catch (const Cancelled& stop) {
    return report_failure(stop.what(), kSignalled + Terminal::stop_signal());
  } catch (const std::bad_alloc&) {
    return report_failure("too little host memory. Close other programs, or choose a smaller size.",
                          kFailed);
  } catch (const std::exception& error) {
    return report_failure(error.what(), kFailed);
  }
}

int run(int argc, char** argv) {
  CLI::App app("Quantizes text-to-image transformers once, and generates from them.", "linocut");
  app.set_version_flag("--version", "linocut " LINOCUT_VERSION);
  app.require_subcommand(1);
  Arguments arguments;
  bool json = false;
  for (const Command& command : kCommands) {
    CLI::App* options = app.add_subcommand(command.name, command.help);
    command.add_options(*options, arguments);
    options->add_flag("--json", json, "Print one JSON object on standard output");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  const auto chosen = [&](const Command& command) { return app.got_subcommand(command.name); };
  return execute(*std::find_if(std::begin(kCommands), std::end(kCommands), chosen), arguments,
                 json);
}

}  // namespace
}  // namespace linocut::cli

int main(int argc, char** argv) {
  try {
    const int status = linocut::cli::run(argc, argv);
    if (!std::cout.flush() && status == 0)
      linocut::fail("standard output: cannot write: {}. Send it elsewhere.", std::strerror(errno));
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "linocut: %s\n", error.what());
    return linocut::cli::kFailed;
  }
}
