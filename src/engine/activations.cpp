#include "engine/activations.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/stopwatch.h"
#include "engine/render.h"
#include "engine/weights.h"
#include "models/layers.h"
#include "ops/workspace.h"

namespace linocut {
namespace {

constexpr int64_t kRowsPerUse = 32;
constexpr int64_t kHeldOutRows = 256;

// Evenly spaced rows, at least `wanted` of them where there are so many.
std::vector<float> sample(Context& context, const Tensor& from, uint32_t phase,
                          int64_t wanted = kRowsPerUse) {
  const int64_t stride = std::max<int64_t>(from.rows / wanted, 1);
  Tensor spaced = from.slice_rows(phase % (stride + from.rows % stride), from.rows / stride);
  spaced.row_bytes *= stride;
  return context.download_floats(map(context, spaced, op::Function::kIdentity));
}

class Watcher final : public LayerHooks {
 public:
  std::map<const Layer*, Activations> seen;
  std::set<const Layer*> packable;
  int64_t held_out_passes = 0;
  bool fitting = true;

  void see_input(Context& context, const Layer& layer, const Tensor& input) override {
    const auto found = seen.find(&layer);
    if (found == seen.end()) return;
    Activations& activations = found->second;
    const std::vector<float> rows =
        sample(context, input, context.is_rehearsal() ? 0 : activations.random());
    for (size_t at = 0; at < rows.size(); at += input.cols)
      keep(std::span(rows).subspan(at, input.cols), activations);
  }

  void see_attention(Context& context, const Layer& qkv_layer, const Tensor& exact,
                     const std::function<Buffer()>& in_eight_bits) override {
    if (!packable.contains(&qkv_layer) || (fitting && !context.is_rehearsal())) return;
    Activations& activations = seen.at(&qkv_layer);
    const uint32_t phase = context.is_rehearsal() ? 0 : activations.random();
    // Every step counts, so a long schedule gives fewer rows from each.
    const auto append = [&](const Tensor& from, std::vector<float>& to) {
      const std::vector<float> rows =
          sample(context, from, phase, ceil_div(kHeldOutRows, held_out_passes));
      to.insert(to.end(), rows.begin(), rows.end());
    };
    append(exact, activations.attention);
    append(in_eight_bits(), activations.eight_bit_attention);
    activations.attention_width = exact.cols;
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

  void progress(std::string_view /*stage*/, int64_t done, int64_t steps) override {
    if (done > 0) ++steps_done_;
    const double minutes = watch_.seconds() * jobs_ * steps / 60;
    if (steps_done_ == 1 && done == 1 && minutes > 2) {
      outer_.notice(
          fmt::format("calibration will take about {:.0f} minutes. A smaller "
                      "--calibration-size, or --scheme fp8, is quicker.",
                      minutes));
    }
    outer_.progress("calibrate", steps_done_, jobs_ * steps);
  }
  bool cancelled() const override { return outer_.cancelled(); }

 private:
  Observer& outer_;
  int64_t jobs_;
  int64_t steps_done_ = 0;
  Stopwatch watch_;
};

std::unique_ptr<Weights> load_all_but_the_vae(const OpenModel& model, std::optional<int64_t> limit,
                                              int64_t working, Backend& backend,
                                              Observer& observer) {
  std::vector<BoundComponent> components = model.components();
  std::erase_if(components, [](const auto& component) { return component.name == "vae"; });
  const int64_t room = room_on(backend, limit);
  // Pinning would take as much host memory as the dense model.
  const Placement placement = place(components, room - working, Home::kFile);
  if (placement.device_bytes + working > room) {
    fail_to_fit(backend, limit, room, placement.device_bytes + working, "calibration",
                "choose a smaller --calibration-size or --scheme fp8");
  }
  if (!placement.streamed.empty())
    observer.notice(fmt::format("the dense model does not fit, so {}.", describe(placement)));
  auto weights = std::make_unique<Weights>(placement, backend);
  for (const BoundComponent& component : components)
    weights->load(component.all(), "load dense", observer);
  return weights;
}

}  // namespace

std::map<const Layer*, Activations> collect_activations(const OpenModel& model,
                                                        std::span<const BoundLayer* const> watched,
                                                        const CalibrationRun& run, Backend& backend,
                                                        Observer& observer) {
  Watcher watcher;
  for (const BoundLayer* layer : watched) {
    watcher.seen[layer->layer].squares.resize(layer->layer->weight.cols);
    if (layer->packable) watcher.packable.insert(layer->layer);
  }
  for (const Job& job : std::span(run.jobs).subspan(run.fitting))
    watcher.held_out_passes += job.settings.steps * job.prompts.size();
  for (const BoundLayer* layer : model.layers()) {
    if (!layer->is_dense()) fail_as_quantized(*layer);
  }
  const auto work_of = [&](const Job& job) -> Work {
    return [&](Context& context) {
      PromptCache empty;
      denoise(context, model.model(), job, empty);
    };
  };
  int64_t working = 0;
  for (const Job& job : run.jobs)
    working = std::max(working, working_bytes(work_of(job), &watcher));
  const auto weights = load_all_but_the_vae(model, run.memory_limit, working, backend, observer);

  OverallProgress progress(observer, run.jobs.size());
  Workspace workspace(backend, progress);
  for (size_t i = 0; i < run.jobs.size(); ++i) {
    watcher.fitting = i < run.fitting;
    workspace.run(work_of(run.jobs[i]), working, weights.get(), &watcher);
  }
  return std::move(watcher.seen);
}

}  // namespace linocut
