#include <fmt/format.h>

#include <functional>
#include <future>
#include <optional>
#include <utility>

#include "commands.h"
#include "core/fail.h"
#include "pipeline/batch.h"
#include "requests/lora_tags.h"
#include "requests/prompt_list.h"

namespace linocut::cli {
namespace {

fs::path numbered(const fs::path& path, int number) {
  return path.parent_path() /
         fmt::format("{}-{}{}", path.stem().string(), number, path.extension().string());
}

// Only a name that the user gave may replace a file.
class Outputs {
 public:
  Outputs(const std::string& output, int count, std::span<const fs::path> inputs)
      : given_(output), count_(count) {
    for (int i = 1; i <= count && !inputs.empty(); ++i)
      check_not_an_input(count == 1 ? given_ : numbered(given_, i), inputs);
    check_writable(output.empty() ? numbered(kDefault, 0) : given_);
  }

  fs::path write(const Image& image) {
    if (!given_.empty()) {
      fs::path path = count_ == 1 ? given_ : numbered(given_, ++number_);
      write_png(image, path);
      return path;
    }
    StagedPath staged(kDefault);
    staged.write(encode_png(image));
    for (;;) {
      fs::path path = ++number_ == 1 ? kDefault : numbered(kDefault, number_);
      if (staged.commit_as(path)) return path;
    }
  }

 private:
  static constexpr const char* kDefault = "out.png";

  fs::path given_;
  int count_;
  int number_ = 0;
};

// Draws images, and writes each while the next is drawn.
class Drawings {
 public:
  // Gives the image's file, unless the image was not wanted after all.
  using Write = std::function<std::optional<fs::path>(const Image&)>;

  explicit Drawings(Pipeline& pipeline) : pipeline_(pipeline) {}

  void draw(const Series& series, const Write& write) {
    draw_series(series, pipeline_, [&](Picture picture) {
      finish_writing();
      images_.push_back(timing_fields(picture.timings));
      images_.back().update(
          {{"seed", picture.seed}, {"strips", picture.strips}, {"cut_tokens", picture.cut_tokens}});
      writing_ = std::async(std::launch::async, write, std::move(picture.image));
    });
  }

  Report report(const Settings& settings, const Stopwatch& watch, Terminal& terminal) {
    finish_writing();
    Report report;
    if (!files_.empty()) {
      const Usage usage = pipeline_.usage();
      report.fields = run_fields(pipeline_.info(), settings, usage);
      terminal.print(fmt::format("{:.2f} s on {}, of which {:.2f} s loading; peak {:.2f} GB",
                                 watch.seconds(), usage.device_name, usage.load_s,
                                 gigabytes(usage.peak_bytes)));
    }
    report.fields.update({{"files", files_}, {"images", images_}, {"seconds", watch.seconds()}});
    for (const std::string& file : files_) report.text += file + "\n";
    return report;
  }

 private:
  void finish_writing() {
    if (!writing_.valid()) return;
    if (const std::optional<fs::path> file = writing_.get()) {
      files_.push_back(*file);
    } else {
      images_.erase(images_.size() - 1);
    }
  }

  Pipeline& pipeline_;
  Fields images_ = Fields::array();
  std::vector<std::string> files_;
  std::future<std::optional<fs::path>> writing_;
};

Report run_batch(const Arguments& arguments, Terminal& terminal) {
  const Stopwatch watch;
  const fs::path folder = arguments.output.empty() ? "out" : arguments.output;
  check_writable(folder / ".linocut");
  Pipeline pipeline(arguments.pipeline, terminal);
  std::vector<BatchEntry> entries =
      read_batch(arguments.prompts, arguments.series, arguments.pipeline, pipeline);
  const Settings first = pipeline.settle(entries[0].series.request);
  const size_t total = entries.size();
  int64_t wanted = 0;
  for (const BatchEntry& entry : entries) wanted += entry.series.count;
  std::erase_if(entries,
                [&](const BatchEntry& entry) { return entry.missing_from(folder).empty(); });
  load_for(entries, pipeline);
  Drawings drawings(pipeline);
  for (const BatchEntry& entry : entries) {
    terminal.print(fmt::format("prompt {} of {}", entry.number, total));
    for (const auto& [path, seed] : entry.missing_from(folder)) {
      drawings.draw({entry.series.request, seed}, [path](const Image& image) {
        return add_to_batch(path, encode_png(image)) ? std::optional(path) : std::nullopt;
      });
    }
  }
  Report report = drawings.report(first, watch, terminal);
  const int64_t skipped = wanted - report.fields["files"].size();
  if (skipped > 0)
    terminal.notice(fmt::format("{} images were in {} already.", skipped, folder.string()));
  report.fields["skipped"] = skipped;
  return report;
}

}  // namespace

Report run_generate(const Arguments& arguments, Terminal& terminal) {
  Series series = arguments.series;
  std::vector<fs::path> inputs;
  for (const Input* input : inputs_of(series.request)) inputs.emplace_back(input->name);
  if (!arguments.preview.empty()) {
    check_writable(arguments.preview);
    check_not_an_input(arguments.preview, inputs);
    const auto real = [](const fs::path& path) {
      return fs::weakly_canonical(fs::current_path() / path);
    };
    if (real(arguments.preview) == real(arguments.output))
      fail("{}: is the output too. Give --preview a file of its own.", arguments.preview);
  }
  terminal.preview_into(arguments.preview);
  if (!arguments.prompts.empty()) return run_batch(arguments, terminal);
  const Stopwatch watch;
  Outputs outputs(arguments.output, series.count, inputs);
  series.seed = series.first_seed();
  series.request.prompt = prompt_from(series.request.prompt);
  take_lora_tags(series.request);
  Pipeline pipeline(arguments.pipeline, terminal);
  const Settings settings = pipeline.settle(series.request);
  terminal.print(fmt::format("{}, seed {}", describe(pipeline.info(), settings), *series.seed));
  Drawings drawings(pipeline);
  drawings.draw(series, [&outputs](const Image& image) { return outputs.write(image); });
  return drawings.report(settings, watch, terminal);
}

}  // namespace linocut::cli
