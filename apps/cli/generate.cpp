#include <fmt/format.h>

#include <future>

#include "commands.h"
#include "requests/batch.h"

namespace linocut::cli {
namespace {

fs::path numbered(const fs::path& path, int number) {
  return path.parent_path() /
         fmt::format("{}-{}{}", path.stem().string(), number, path.extension().string());
}

// Names the images. Only a name that the user gave may replace a file.
class OutputNames {
 public:
  OutputNames(const std::string& output, int count) : given_(output), count_(count) {
    check_writable(output.empty() ? numbered(kDefault, 0) : given_);
  }

  fs::path next() {
    if (!given_.empty()) return count_ == 1 ? given_ : numbered(given_, ++number_);
    for (;;) {
      fs::path path = ++number_ == 1 ? kDefault : numbered(kDefault, number_);
      if (!fs::exists(fs::symlink_status(path))) return path;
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
  explicit Drawings(Pipeline& pipeline) : pipeline_(pipeline) {}

  void draw(const Series& series, const std::function<fs::path()>& next_name) {
    series.draw(pipeline_, [&](Picture picture) {
      images_.push_back(timing_fields(picture.timings));
      images_.back().update({{"seed", picture.seed}, {"strips", picture.strips}});
      finish_writing();
      writing_ = std::async(std::launch::async, [next_name, image = std::move(picture.image)] {
        fs::path path = next_name();
        write_png(image, path);
        return path;
      });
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
    if (writing_.valid()) files_.push_back(writing_.get());
  }

  Pipeline& pipeline_;
  Fields images_ = Fields::array();
  std::vector<std::string> files_;
  std::future<fs::path> writing_;
};

Report run_batch(const Arguments& arguments, Terminal& terminal) {
  const Stopwatch watch;
  const fs::path folder = arguments.output.empty() ? "out" : arguments.output;
  check_writable(folder / ".linocut");
  Pipeline pipeline(arguments.pipeline, terminal);
  std::vector<BatchEntry> entries =
      read_batch(arguments.prompts, {arguments.request, arguments.seed, arguments.count},
                 arguments.pipeline, pipeline);
  const Settings first = pipeline.settle(entries[0].series.request);
  const size_t total = entries.size();
  int64_t skipped = 0;
  std::erase_if(entries, [&](const BatchEntry& entry) {
    const size_t missing = entry.missing_from(folder).size();
    skipped += entry.series.count - missing;
    return missing == 0;
  });
  load_for(entries, pipeline);
  Drawings drawings(pipeline);
  for (const BatchEntry& entry : entries) {
    terminal.print(fmt::format("prompt {} of {}", entry.number, total));
    for (const auto& [path, seed] : entry.missing_from(folder))
      drawings.draw({entry.series.request, seed}, [path = path] { return path; });
  }
  if (skipped > 0)
    terminal.notice(fmt::format("{} images were in {} already.", skipped, folder.string()));
  Report report = drawings.report(first, watch, terminal);
  report.fields["skipped"] = skipped;
  return report;
}

}  // namespace

Report run_generate(const Arguments& arguments, Terminal& terminal) {
  if (!arguments.prompts.empty()) return run_batch(arguments, terminal);
  const Stopwatch watch;
  OutputNames names(arguments.output, arguments.count);
  Pipeline pipeline(arguments.pipeline, terminal);
  Series series{arguments.request, arguments.seed, arguments.count};
  series.seed = series.first_seed();
  const Settings settings = pipeline.settle(series.request);
  terminal.print(fmt::format("{}, seed {}", describe(pipeline.info(), settings), *series.seed));
  Drawings drawings(pipeline);
  drawings.draw(series, [&names] { return names.next(); });
  return drawings.report(settings, watch, terminal);
}

}  // namespace linocut::cli
