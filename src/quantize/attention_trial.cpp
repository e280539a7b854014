#include "quantize/attention_trial.h"

#include <algorithm>
#include <ranges>

#include "generate/render.h"
#include "quantize/activations.h"
#include "quantize/layer_trial.h"

namespace linocut {
namespace {

constexpr double kMostGrowth = 1.25;
constexpr int kStepsToALatent = 3;
constexpr int64_t kAttentionRows = 96;

// The model's layers take a recipe's forms, for as long as this lives.
class Dressed {
 public:
  Dressed(std::vector<BoundComponent> components, const Recipe& recipe)
      : components_(std::move(components)) {
    for (BoundComponent& component : components_) {
      for (BoundLayer& layer : component.layers) {
        const auto wanted = recipe.find(layer.key());
        if (wanted == recipe.end()) continue;
        before_.emplace(layer.layer, *layer.layer);
        layer = with_recipe(layer, wanted->second, *layer.layer);
      }
    }
  }
  Dressed(const Dressed&) = delete;
  Dressed& operator=(const Dressed&) = delete;
  ~Dressed() {
    for (auto& [layer, before] : before_) *layer = before;
  }

  std::span<const BoundComponent> components() const { return components_; }

 private:
  std::vector<BoundComponent> components_;
  std::map<Layer*, Layer> before_;
};

// Keeps some rows of each attention, exact and in 8 bits.
class AttentionWatcher final : public LayerHooks {
 public:
  explicit AttentionWatcher(std::span<const BoundLayer* const> blocks) {
    for (const BoundLayer* block : blocks) seen_[block->layer];
  }

  void see_attention(Context& context, const Layer& qkv_layer, const Tensor& exact,
                     const std::function<Buffer()>& in_eight_bits) override {
    const auto found = seen_.find(&qkv_layer);
    if (found == seen_.end()) return;
    Seen& seen = found->second;
    const auto append = [&, phase = seen.exact.size() / exact.cols](const Tensor& from, auto& to) {
      std::ranges::copy(sample_rows(context, from, phase, kAttentionRows), std::back_inserter(to));
    };
    append(exact, seen.exact);
    append(in_eight_bits(), seen.eight_bit);
    seen.width = exact.cols;
  }

  double error_of(const BoundLayer& block) const {
    const auto& [exact, eight_bit, width] = seen_.at(block.layer);
    return error_by_rows(eight_bit.data(), exact.data(), {std::ssize(exact) / width, width, width});
  }

 private:
  struct Seen {
    std::vector<float> exact, eight_bit;
    int64_t width = 0;
  };
  std::map<const Layer*, Seen> seen_;
};

// The least count in [0, most] that passes, given that `most` does.
size_t least_that_passes(size_t most, const std::function<bool(size_t)>& passes) {
  if (most == 0 || passes(0)) return 0;
  const auto counts = std::views::iota(size_t{1}, most);
  return 1 + (std::ranges::partition_point(counts, std::not_fn(passes)) - counts.begin());
}

}  // namespace

void choose_attention(const OpenModel& open, std::vector<const BoundLayer*> blocks, int side,
                      double block_budget, const CalibrationRun& run, Backend& backend,
                      Observer& observer, Recipe& recipe) {
  const Model& model = open.model();
  if (blocks.empty() || model.latent_layout({side, side}).patches().cells() < kLeastEightBitTokens)
    return;
  // The last, and where that is an edit, the one before it too.
  std::vector<Job> jobs(run.jobs.end() - (run.jobs.back().references.empty() ? 1 : 2),
                        run.jobs.end());
  for (Job& job : jobs) {
    job.settings.width = job.settings.height = side;
    for (auto& views : job.references)
      views = PictureCache().views_of(model, job.request.references[0], {side, side});
  }
  Vectors latents(jobs.size());
  Vectors velocities;
  const Work draw = [&](Context& context) {
    Encodings empty;
    for (size_t i = 0; i < jobs.size(); ++i)
      latents[i] = denoise(context, model, jobs[i], empty, 1, kStepsToALatent).latent;
  };
  const Work predict = [&](Context& context) {
    velocities.clear();
    for (size_t i = 0; i < jobs.size(); ++i)
      std::ranges::move(predict_along(context, model, jobs[i], latents[i]),
                        std::back_inserter(velocities));
  };

  AttentionWatcher watcher(blocks);
  {
    Workbench bench(components_to_run(open, run, /*transformer=*/true), {{draw, predict}}, run,
                    backend, observer, &watcher);
    bench.run(draw);
    bench.run(predict);
  }
  const Vectors dense = velocities;
  for (const BoundLayer* block : blocks)
    recipe[block->key()].attention_error = watcher.error_of(*block);
  const auto error_of = [&](auto* block) { return *recipe[block->key()].attention_error; };
  std::erase_if(blocks, [&](auto* block) { return error_of(block) > block_budget; });
  if (blocks.empty()) return;
  std::ranges::stable_sort(blocks, std::greater(), error_of);

  const Dressed quantized(components_to_run(open, run, /*transformer=*/true), recipe);
  const auto with_the_worst_in_16_bits = [&](size_t count) -> Work {
    return [&, count](Context& context) {
      Overlay overlay;
      for (size_t i = count; i < blocks.size(); ++i) overlay.packed.insert(blocks[i]->layer);
      context.use(overlay);
      predict(context);
    };
  };
  Workbench bench(quantized.components(), {{with_the_worst_in_16_bits(0)}}, run, backend, observer);
  const auto error = [&](size_t count) {
    observer.progress("try 8-bit attention", 0, 1);
    bench.run(with_the_worst_in_16_bits(count));
    return mean_error(velocities, dense);
  };
  const double most = kMostGrowth * error(blocks.size());
  const size_t kept =
      least_that_passes(blocks.size(), [&](size_t count) { return error(count) <= most; });
  observer.progress("try 8-bit attention", 1, 1);
  for (const BoundLayer* block : std::span(blocks).subspan(kept))
    recipe[block->key()].eight_bit_attention = true;
}

}  // namespace linocut
