// The command line: its options, and its exit statuses.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>

#include "commands.h"

namespace linocut::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
constexpr int kSignalled = 128;

template <typename Value>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Value& to,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto choose = [&to, choices](const std::string& choice) { to = choices.at(choice); };
  return command.add_option_function<std::string>(name, choose, help)
      ->check(CLI::IsMember(choices));
}

// In decimal only: CLI11 would read 010 as eight, and -1 as a large unsigned number.
template <typename Integer, typename Target>
CLI::Option* add_integer(CLI::App& command, const std::string& name, Target& to,
                         const std::string& help) {
  const auto parse = [&to, name](const std::string& text) {
    Integer value = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || stop != end) {
      throw CLI::ValidationError(name, text + " is not a whole number in range");
    }
    to = value;
  };
  return command.add_option_function<std::string>(name, parse, help)->type_name("N");
}

CLI::Option* add_model(CLI::App& command, ModelSource& source) {
  auto* model = command.add_option("-m,--model", source.model,
                                   "A folder, or a Hugging Face id: org/name[/folder][@revision]");
  for (const auto& [option, component] : {std::pair{"--transformer", "transformer"},
                                          {"--text-encoder", "text_encoder"},
                                          {"--vae", "vae"},
                                          {"--tokenizer", "tokenizer"}}) {
    const auto replace = [&source, name = component](const std::string& path) {
      source.replacements[name] = path;
    };
    command
        .add_option_function<std::string>(option, replace, "A file, folder or id to use instead")
        ->needs(model);
  }
  command.add_option("--variant", source.variant,
                     "Whose defaults to use, if not the detected one's");
  return model;
}

void add_sampling(CLI::App& command, Arguments& arguments) {
  Request& request = arguments.request;
  add_integer<int>(command, "-W,--width", request.width, "In pixels [the model's]");
  add_integer<int>(command, "-H,--height", request.height, "In pixels [the model's]");
  add_integer<int>(command, "--steps", request.steps, "Denoising steps [the variant's]");
  command.add_option("--cfg", request.cfg, "Guidance scale, where 1 is off [the variant's]");
  command.add_option("--device", arguments.pipeline.device, "auto, cpu, cuda or cuda:N [auto]");
}

void add_generate(CLI::App& command, Arguments& arguments) {
  add_model(command, arguments.pipeline.source)->required();
  command.add_option("-p,--prompt", arguments.request.prompt, "What to draw")->required();
  command.add_option("--negative-prompt", arguments.request.negative_prompt,
                     "What to avoid, with --cfg above 1");
  command
      .add_option("-o,--output", arguments.output,
                  "The PNG file [out.png, or the next free out-N.png]")
      ->check([](const std::string& path) {
        return CLI::detail::to_lower(path).ends_with(".png") ? "" : "the name must end in .png";
      });
  add_sampling(command, arguments);
  add_integer<uint64_t>(command, "--seed", arguments.seed, "As in torch.manual_seed [random]");
  add_choice(command, "--rng", arguments.request.rng, {{"cpu", Rng::kCpu}, {"cuda", Rng::kCuda}},
             "Whose noise the seed gives: PyTorch's CPU or CUDA generator's [cpu]");
  add_integer<int>(command, "--count", arguments.count, "Images, with consecutive seeds [1]")
      ->check(CLI::Range(1, 100000));
  add_choice(command, "--quantize", arguments.pipeline.quantize, {{"fp8", Scheme::kFp8}},
             "Quantize the transformer while loading it");
}

void add_quantize(CLI::App& command, Arguments& arguments) {
  add_model(command, arguments.pipeline.source)->required();
  command.add_option("-o,--output", arguments.output, "The new checkpoint's folder")->required();
  add_choice(command, "--scheme", arguments.pipeline.quantize, {{"fp8", Scheme::kFp8}}, "[fp8]");
  command.preparse_callback([&arguments](size_t) { arguments.pipeline.quantize = Scheme::kFp8; });
  command.add_flag("--force", arguments.force, "Replace a checkpoint in that folder");
}

void add_inspect(CLI::App& command, Arguments& arguments) {
  command
      .add_option("path", arguments.pipeline.source.model,
                  "A model's folder, or a safetensors file")
      ->required();
}

void add_bench(CLI::App& command, Arguments& arguments) {
  ModelSource& source = arguments.pipeline.source;
  auto* model = add_model(command, source);
  const auto choose = [&source](const std::string& name) {
    source.model = name;
    source.synthetic = true;
  };
  command
      .add_option_function<std::string>("--synthetic", choose,
                                        "Random weights at the size of z-image-turbo")
      ->excludes(model);
  command.callback([&source] {
    if (source.model.empty()) throw CLI::RequiredError("--model or --synthetic");
  });
  add_choice(command, "--scheme", arguments.pipeline.quantize,
             {{"none", Scheme::kNone}, {"fp8", Scheme::kFp8}}, "Quantize while loading [none]");
  add_sampling(command, arguments);
  BenchmarkOptions& options = arguments.benchmark;
  add_integer<int>(command, "--prompt-tokens", options.prompt_tokens, "Of each random prompt [26]");
  add_integer<int>(command, "--runs", options.runs, "Timed images, after one that warms up [5]");
  command.add_flag("--profile", options.profile, "Also time each operation");
}

struct Command {
  const char* name;
  const char* help;
  void (*add_options)(CLI::App&, Arguments&);
  Report (*run)(const Arguments&, Terminal&);
};

constexpr Command kCommands[] = {
    {"generate", "Draw images from a prompt", add_generate, run_generate},
    {"quantize", "Write a quantized, self-contained checkpoint", add_quantize, run_quantize},
    {"inspect", "Check a model's files, and say what it holds and needs", add_inspect, run_inspect},
    {"bench", "Time the stages of an image", add_bench, run_bench}};

// A path need not be UTF-8, and JSON must be.
std::string to_text(const Fields& fields) {
  return fields.dump(-1, ' ', false, Fields::error_handler_t::replace) + "\n";
}

int execute(const Command& command, const Arguments& arguments, bool json) {
  Terminal terminal;
  const auto report_failure = [&](const std::string& message, int status) {
    terminal.print("linocut: " + message);
    if (json) fmt::print("{}", to_text({{"error", message}}));
    return status;
  };
  try {
    const Report report = command.run(arguments, terminal);
    fmt::print("{}", json ? to_text(report.fields) : report.text);
    return 0;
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

int main(int argc, char** argv) { return linocut::cli::run(argc, argv); }
