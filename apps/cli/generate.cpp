#include <fmt/format.h>

#include <future>
#include <random>

#include "commands.h"
#include "core/file.h"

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

}  // namespace

Report run_generate(const Arguments& arguments, Terminal& terminal) {
  const Stopwatch watch;
  OutputNames names(arguments.output, arguments.count);
  Pipeline pipeline(arguments.pipeline, terminal);
  Request request = arguments.request;
  request.seed = arguments.seed.value_or(std::random_device()());
  const Settings settings = pipeline.settle(request);
  terminal.print(fmt::format("{}, seed {}", describe(pipeline.info(), settings), request.seed));

  Report report;
  Fields images = Fields::array();
  Fields files = Fields::array();
  std::future<fs::path> writing;  // overlaps the next image
  const auto finish_writing = [&] {
    if (!writing.valid()) return;
    files.push_back(writing.get().string());
    report.text += files.back().get<std::string>() + "\n";
  };
  for (int i = 0; i < arguments.count; ++i, ++request.seed) {
    Result result = pipeline.generate(request);
    images.push_back(timing_fields(result.timings));
    images.back()["seed"] = request.seed;
    finish_writing();
    writing = std::async(std::launch::async, [&names, image = std::move(result.image)] {
      fs::path path = names.next();
      write_png(image, path);
      return path;
    });
  }
  finish_writing();

  const Usage usage = pipeline.usage();
  report.fields = run_fields(pipeline.info(), settings, usage);
  report.fields.update({{"files", files}, {"images", images}, {"seconds", watch.seconds()}});
  terminal.print(fmt::format("{:.2f} s on {}, of which {:.2f} s loading; peak {:.2f} GB",
                             watch.seconds(), usage.device_name, usage.load_s,
                             gigabytes(usage.peak_bytes)));
  return report;
}

}  // namespace linocut::cli
