#include "options.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "catalog/variants.h"
#include "core/text.h"
#include "hash/digest.h"
#include "requests/fields.h"
#include "requests/lora_tags.h"

namespace linocut::cli {
namespace {

template <typename Value>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Value& to,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto choose = [&to, choices](const std::string& choice) { to = choices.at(choice); };
  return command.add_option_function<std::string>(name, choose, help)
      ->check(CLI::IsMember(choices));
}

// One that the library knows by name: --vae-dtype is its vae_dtype.
CLI::Option* add_named(CLI::App& command, const std::string& flag, PipelineOptions& options,
                       const std::string& help) {
  const auto set = [&options, flag](const std::string& value) {
    try {
      set_option(options, CLI::detail::find_and_replace(flag.substr(2), "-", "_"), value);
    } catch (const Error& error) {
      throw CLI::ValidationError(flag, error.what());
    }
  };
  return command.add_option_function<std::string>(flag, set, help);
}

// In decimal only: CLI11 would read 010 as eight, and -1 as a large unsigned number.
template <typename Integer, typename Target>
CLI::Option* add_integer(CLI::App& command, const std::string& name, Target& to,
                         const std::string& help) {
  const auto parse = [&to, name](const std::string& text) {
    if (!number_in<Integer>(text))
      throw CLI::ValidationError(name, text + " is not a whole number in range");
    to = Integer{*number_in<Integer>(text)};
  };
  return command.add_option_function<std::string>(name, parse, help)->type_name("N");
}

// Also keeps a slip of the hand from replacing some other kind of file.
std::function<std::string(const std::string&)> ends_in(const std::string& extension) {
  return [extension](const std::string& path) {
    return lowered(path).ends_with(extension) ? "" : "the name must end in " + extension;
  };
}

std::map<std::string, Scheme> schemes() {
  std::map<std::string, Scheme> all;
  for (const std::string_view name : kSchemeNames) all.emplace(name, *scheme_named(name));
  return all;
}

void add_schemes(CLI::App& command, const std::string& name, Quantization& quantization,
                 const std::string& help) {
  add_choice(command, name, quantization.transformer, schemes(), help);
  add_choice(command, "--text-encoder-scheme", quantization.text_encoder, schemes(),
             "The same for the text encoder [none]");
}

void add_layer_choices(CLI::App& command, Quantization& quantization) {
  command.add_option("--include", quantization.include,
                     "Quantize only layers that match, as in 'transformer/layers.*'");
  command.add_option("--exclude", quantization.exclude, "Leave layers that match dense");
  const auto pin = [&quantization](const std::vector<std::string>& pins) {
    for (const std::string& text : pins) {
      const size_t equals = text.rfind('=');
      const auto scheme = scheme_named(text.substr(equals + 1));
      if (equals == std::string::npos || !scheme) {
        throw CLI::ValidationError("--pin", fmt::format("write PATTERN=SCHEME, with one of {}",
                                                        fmt::join(kSchemeNames, ", ")));
      }
      quantization.pins.push_back({text.substr(0, equals), *scheme});
    }
  };
  command.add_option_function<std::vector<std::string>>("--pin", pin,
                                                        "PATTERN=SCHEME for layers that match");
  command
      .add_option("--error-budget", quantization.error_budget,
                  "auto leaves a layer dense past this share of its output [0.04]")
      ->check(CLI::Range(0.0, 1.0));
  command
      .add_option("--attention-budget", quantization.attention_budget,
                  "auto leaves a block's attention in 16 bits past this share [0.03]")
      ->check(CLI::Range(0.0, 1.0));
}

CLI::Option* add_model(CLI::App& command, PipelineOptions& options,
                       const std::string& name = "-m,--model") {
  ModelSource& source = options.source;
  auto* model = command.add_option(
      name, source.model,
      "A folder, a transformer's file (in ComfyUI's folders, that is enough), an all-in-one "
      "checkpoint, demo, a variant's name, or a hub id: org/name[/path][@revision]");
  for (const char* component : kReplaceable)
    add_named(command, flag_of(component), options, "A file, folder or id to use instead")
        ->needs(model);
  command.add_option("--variant", source.variant,
                     "Whose defaults to use, if not the detected one's");
  const auto pin = [&source](const std::vector<std::string>& pins) {
    for (const std::string& text : pins) {
      const size_t equals = text.rfind('=');
      const std::string hash = lowered(text.substr(equals + 1));
      if (equals == std::string::npos || !is_sha256(hash))
        throw CLI::ValidationError("--sha256", "write FILE=HASH, with 64 hex digits");
      source.sha256[text.substr(0, equals)] = hash;
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--sha256", pin,
                                                     "FILE=HASH that a file must have")
      ->allow_extra_args(false);
  return model;
}

// The request's fields that `wanted` takes.
void add_fields(CLI::App& command, Arguments& arguments,
                const std::function<bool(std::string_view)>& wanted) {
  for (const Field& field : fields()) {
    if (!wanted(field.name)) continue;
    const std::string flags = field.flags != nullptr ? field.flags : flag_of(field.name);
    const auto set = [&arguments, &field, flags](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) field.codec.parse(text, arguments.fields[field.name]);
      try {
        arguments.series = read_fields(arguments.fields);
      } catch (const FieldError& error) {
        throw CLI::ValidationError(flags, error.what());
      }
    };
    if (field.codec.type.empty()) {
      command.add_flag_function(
          flags, [set](int64_t on) { set({on > 0 ? "true" : "false"}); }, field.help);
      continue;
    }
    auto* option = command.add_option_function<std::vector<std::string>>(flags, set, field.help);
    option->type_name(field.codec.type)->allow_extra_args(false);
    if (!field.codec.repeats()) option->expected(1);
  }
  command.add_option("--device", arguments.pipeline.device,
                     "auto, cpu, cuda, cuda:N or cuda-portable [auto]");
}

auto all_but(std::vector<std::string_view> names) {
  return [names = std::move(names)](std::string_view name) {
    return !std::ranges::contains(names, name);
  };
}

void add_memory_limit(CLI::App& command, PipelineOptions& options) {
  add_named(command, "--vram-limit", options,
            "The most device memory to take, as in 8G [all that is free]")
      ->type_name("SIZE");
}

// What generate, bench and serve share.
void add_running(CLI::App& command, Arguments& arguments, const std::string& scheme_flag) {
  PipelineOptions& options = arguments.pipeline;
  add_schemes(command, scheme_flag, options.quantization,
              "Quantize the transformer while loading it [none]");
  add_named(command, "--vae-dtype", options,
            "What the decoder computes in. Not every family offers fp32 [bf16]")
      ->type_name("bf16|fp32");
  add_named(command, "--attention", options,
            "Bits. By default, 8 only where --scheme auto measured that they will do [measured]")
      ->type_name("measured|8|16");
  add_memory_limit(command, options);
}

}  // namespace

void add_generate(CLI::App& command, Arguments& arguments) {
  add_model(command, arguments.pipeline)->required();
  add_fields(command, arguments, all_but({}));
  auto* prompt = command.get_option("--prompt");
  command
      .add_option(
          "--prompts", arguments.prompts,
          "A list of them: lines, JSON, or a table with a prompt column. - is standard input")
      ->excludes(prompt);
  command.add_option(
      "-o,--output", arguments.output,
      "The PNG file [out.png, or the next free out-N.png], or a folder for --prompts [out]");
  command
      .add_option("--preview", arguments.preview,
                  "A small PNG that follows the picture, step by step")
      ->check(ends_in(".png"));
  command.callback([&arguments, prompt] {
    const bool batch = !arguments.prompts.empty();
    if (!batch && prompt->empty()) throw CLI::RequiredError("--prompt or --prompts");
    const std::string not_a_png = ends_in(".png")(arguments.output);
    if (arguments.output.empty() || batch != not_a_png.empty()) return;
    throw CLI::ValidationError("--output", batch ? "with --prompts, name a folder" : not_a_png);
  });
  add_running(command, arguments, "--quantize");
}

void add_quantize(CLI::App& command, Arguments& arguments) {
  add_model(command, arguments.pipeline)->required();
  command.add_option("-o,--output", arguments.output, "The new checkpoint's folder")->required();
  command.add_flag("--force", arguments.force,
                   "Replace the files of a checkpoint in that folder, or that file");
  add_choice(command, "--format", arguments.for_comfy, {{"linocut", false}, {"comfy", true}},
             "A checkpoint, or the transformer as one file for ComfyUI [linocut]");
  Quantization& quantization = arguments.pipeline.quantization;
  add_schemes(command, "--scheme", quantization,
              "For the transformer's large layers [auto, or int8 for ComfyUI]");
  command.callback([&command, &arguments] {
    if (command.count("--scheme") == 0)
      arguments.pipeline.quantization.transformer =
          arguments.for_comfy ? Scheme::kInt8 : Scheme::kAuto;
  });
  add_layer_choices(command, quantization);
  command.add_option("--calibration-prompts", arguments.calibration_prompts,
                     "A list, as for generate --prompts [built in]");
  add_integer<int>(command, "--calibration-size", quantization.calibration.side,
                   "The side of their images [512]");
  add_fields(command, arguments, [](auto name) { return name == "steps" || name == "cfg"; });
  add_memory_limit(command, arguments.pipeline);
}

void add_verify(CLI::App& command, Arguments& arguments) {
  VerifyOptions& options = arguments.verify;
  command
      .add_option("checkpoint", options.checkpoint,
                  "A folder that quantize wrote, or another program's file")
      ->required();
  auto* against = add_model(command, arguments.pipeline, "--against");
  against->description("The dense model to measure against");
  command.add_option("--report", arguments.output, "An HTML page to write")
      ->check(ends_in(".html"));
  command
      .add_option("-p,--prompt", options.prompts,
                  "To measure on, and may be repeated [two built in]")
      ->allow_extra_args(false);
  add_fields(command, arguments, all_but({"prompt", "n", "loras"}));
  command.get_option("--seed")->description("Of the first prompt [0]");
  command.get_option("--fast")->description(
      "Also show what generate --fast saves, and what it changes");
  command.add_option("--lpips-weights", options.lpips_weights,
                     "A folder or file [downloaded once]");
  for (auto* limit :
       {command.add_option("--max-lpips", options.max_lpips,
                           "From the same recipe applied at load [0.02]"),
        command.add_option("--max-velocity-error", options.max_velocity_error,
                           "As a share of the dense model's [the scheme's]"),
        command.add_option("--max-load-ratio", options.max_load_ratio,
                           "The transformer's load peak over the dense one's [0.75]")}) {
    limit->needs(against);
  }
}

void add_inspect(CLI::App& command, Arguments& arguments) {
  command
      .add_option("path", arguments.pipeline.source.model,
                  "A model's folder, a file of weights, an adapter, or ComfyUI's folder")
      ->required();
}

void add_bench(CLI::App& command, Arguments& arguments) {
  ModelSource& source = arguments.pipeline.source;
  auto* model = add_model(command, arguments.pipeline);
  const auto choose = [&source](const std::string& name) {
    source.model = name;
    source.synthetic = true;
  };
  command
      .add_option_function<std::string>(
          "--synthetic", choose, "Random weights at the full size of " + variant_names(families()))
      ->excludes(model);
  command.callback([&source] {
    if (source.model.empty()) throw CLI::RequiredError("--model or --synthetic");
  });
  add_running(command, arguments, "--scheme");
  add_fields(command, arguments, all_but({"prompt", "negative_prompt", "seed", "rng", "n"}));
  BenchmarkOptions& options = arguments.benchmark;
  add_integer<int>(command, "--prompt-tokens", options.prompt_tokens, "Of each random prompt [26]");
  add_integer<int>(command, "--references", options.references,
                   "Made-up pictures to edit from, of the image's size [0]");
  add_integer<int>(command, "--runs", options.runs, "Timed images, after one that warms up [5]");
  command.add_flag("--profile", options.profile, "Also time each operation");
}

void add_serve(CLI::App& command, Arguments& arguments) {
  service::Options& options = arguments.service;
  add_model(command, arguments.pipeline)->required();
  command.add_option("--host", arguments.host, "Any but loopback needs an API key [127.0.0.1]");
  add_integer<uint16_t>(command, "--port", arguments.port, "0 takes any that is free [8080]");
  command.add_option("--api-key", options.api_key, "That clients must send")
      ->envname("LINOCUT_API_KEY");
  command.add_option("--name", options.name, "Of the model, for clients [its hub id or folder]");
  const auto offer = [&options](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const size_t equals = std::filesystem::exists(text) ? text.npos : text.find('=');
      const std::string name = equals == text.npos ? name_of_lora(text) : text.substr(0, equals);
      if (!options.loras.emplace(name, text.substr(equals + 1)).second)
        throw CLI::ValidationError("--lora", "two are named " + name + ". Write NAME=FILE.");
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--lora", offer, "[NAME=]FILE that requests may ask for by name, and may be repeated")
      ->allow_extra_args(false);
  add_fields(command, arguments,
             all_but({"prompt", "seed", "n", "loras", "image", "strength", "mask", "references",
                      "reference_size"}));
  add_running(command, arguments, "--quantize");
  const auto add_limit = [&](const char* flag, int& limit, int least, const char* what) {
    add_integer<int>(command, flag, limit, fmt::format("{} [{}]", what, limit))
        ->check(CLI::Range(least, INT32_MAX));
  };
  add_limit("--max-queue", options.max_queue, 0, "Requests that may wait");
  add_limit("--max-prompt-bytes", options.max_prompt_bytes, 1, "In a prompt");
  add_limit("--max-pixels", options.max_pixels, 1, "In an image");
  add_limit("--max-steps", options.max_steps, 1, "Of an image");
  add_limit("--max-count", options.max_count, 1, "Images in a request");
}

}  // namespace linocut::cli
