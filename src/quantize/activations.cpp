#include "quantize/activations.h"

#include <algorithm>

#include "core/fail.h"
#include "core/stopwatch.h"
#include "generate/render.h"
#include "models/layers.h"

namespace linocut {
namespace {

constexpr int64_t kRowsPerUse = 32;
constexpr int64_t kHeldOutRows = 256;
constexpr int kBriefSteps = 3;

class Watcher final : public LayerHooks {
 public:
  std::map<const Layer*, Activations> seen;
  bool fitting = true;

  void see_input(Context& context, const Layer& layer, const Tensor& input) override {
    const auto found = seen.find(&layer);
    if (found == seen.end()) return;
    Activations& activations = found->second;
    const std::vector<float> rows =
        sample_rows(context, input, context.is_rehearsal() ? 0 : activations.random(), kRowsPerUse);
    for (size_t at = 0; at < rows.size(); at += input.cols)
      keep(std::span(rows).subspan(at, input.cols), activations);
  }

 private:
  void keep(std::span<const float> row, Activations& activations) const {
    if (fitting) {
      for (size_t i = 0; i < row.size(); ++i) activations.squares[i] += double{row[i]} * row[i];
      return;
    }
    // Reservoir sampling.
    const int64_t number = activations.held_out_seen++;
    const int64_t place = number < kHeldOutRows ? number : activations.random() % (number + 1);
    if (number < kHeldOutRows) activations.held_out.emplace_back();
    if (place < kHeldOutRows) activations.held_out[place].assign(row.begin(), row.end());
  }
};

// Shows all the jobs' steps as one stage, and says early on if they will take long.
class OverallProgress final : public Observer {
 public:
  OverallProgress(Observer& outer, int64_t jobs) : outer_(outer), jobs_(jobs) {}

  void start() {
    started_ = true;
    watch_.lap();
  }
  void progress(std::string_view stage, int64_t done, int64_t steps) override {
    if (!started_) return outer_.progress(stage, done, steps);
    if (done > 0) ++steps_done_;
    const double minutes = watch_.seconds() * jobs_ * steps / 60;
    if (steps_done_ == 1 && done == 1 && minutes > 2) {
      outer_.notice(
          fmt::format("calibration will take about {:.0f} minutes. A smaller "
                      "--calibration-size, or the scheme fp8, is quicker.",
                      minutes));
    }
    outer_.progress("calibrate", steps_done_, jobs_ * steps);
  }
  void notice(std::string_view message) override { outer_.notice(message); }
  bool cancelled() const override { return outer_.cancelled(); }

 private:
  Observer& outer_;
  int64_t jobs_;
  bool started_ = false;
  int64_t steps_done_ = 0;
  Stopwatch watch_;
};

}  // namespace

std::vector<float> sample_rows(Context& context, const Tensor& from, uint32_t phase,
                               int64_t wanted) {
  const int64_t stride = std::max<int64_t>(from.rows / wanted, 1);
  Tensor spaced = from.slice_rows(phase % (stride + from.rows % stride), from.rows / stride);
  spaced.row_bytes *= stride;
  return context.download_floats(map(context, spaced, op::Function::kIdentity));
}

std::map<const Layer*, Activations> collect_activations(const OpenModel& model,
                                                        std::span<const BoundLayer* const> watched,
                                                        const CalibrationRun& run, Backend& backend,
                                                        Observer& observer) {
  Watcher watcher;
  for (const BoundLayer* layer : watched) {
    if (!layer->is_dense()) fail_as_quantized(*layer);
    watcher.seen[layer->layer].squares.resize(layer->layer->weight.cols);
  }
  const bool transformer = std::ranges::contains(watched, kTransformer, &BoundLayer::component);
  std::vector<Work> work;
  for (const Job& job : run.jobs) {
    work.emplace_back([&](Context& context) {
      Encodings empty;
      if (transformer) {
        denoise(context, model.model(), job, empty, 1,
                run.brief_weight_bytes ? kBriefSteps : INT_MAX);
      } else {
        empty.prompt_of(context, model.model(), job, job.prompts[0]);
      }
    });
  }
  OverallProgress progress(observer, work.size());
  Workbench bench(components_to_run(model, run, transformer), work, run, backend, progress,
                  &watcher);
  progress.start();
  for (size_t i = 0; i < work.size(); ++i) {
    watcher.fitting = i < run.fitting;
    bench.run(work[i]);
  }
  return std::move(watcher.seen);
}

}  // namespace linocut
