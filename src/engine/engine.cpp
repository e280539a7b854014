#include "engine/engine.h"

#include <algorithm>

#include "checkpoint/checksums.h"
#include "checkpoint/loader.h"
#include "core/fail.h"
#include "core/stopwatch.h"
#include "engine/recipes.h"

namespace linocut {

Engine::Engine(const PipelineOptions& options, Observer& observer, std::optional<Recipe> recipe)
    : observer_(observer),
      device_(options.device, std::launch::async, observer),
      model_(options.source, observer),
      quantization_(options.quantization),
      attention_(options.attention),
      recipe_(std::move(recipe)) {}

Usage Engine::usage() {
  usage_.peak_bytes = backend().peak_bytes();
  return usage_;
}

void Engine::prepare() {
  if (workspace_) return;
  usage_ = {backend().info().id, backend().info().name};
  model_.bind([&](const std::string& component) {
    return recipe_ ? !recipe_->empty() : needs_dense(quantization_, component);
  });
  hashing_ =
      std::async(std::launch::async, check_sha256, model_.pinned_hashes(), std::cref(observer_));
  usage_.idle_bytes = backend().peak_bytes();
  if (!recipe_) recipe_ = choose_recipe(model_, quantization_, device_, observer_);
  model_.apply(*recipe_);
  model_.choose_attention(attention_, {model_.side(), model_.side()});
  workspace_.emplace(backend(), observer_);
}

void Engine::load() {
  const Stopwatch watch;
  std::vector<Binding> transformer;
  std::vector<Binding> rest;
  for (const BoundComponent& component : model_.components()) {
    auto& part = component.name == "transformer" ? transformer : rest;
    for (Binding& binding : component.all()) part.push_back(std::move(binding));
  }
  auto first = load_weights(std::move(transformer), backend(), "load transformer", observer_);
  usage_.transformer_peak_bytes = backend().peak_bytes();
  auto second = load_weights(std::move(rest), backend(), "load the rest", observer_);
  hashing_.get();
  weights_ = {first, second};
  usage_.load_peak_bytes = backend().peak_bytes();
  usage_.load_s = watch.seconds();
}

void Engine::use_loras(const std::vector<Lora>& loras) {
  prepare();
  if (adapters_ ? adapters_->loras() == loras : loras.empty()) return;
  const auto forget_prompts = [&] {
    if (adapters_ && adapters_->reach_the_encoder()) prompts_ = {};
  };
  forget_prompts();
  adapters_.reset();
  if (!loras.empty()) adapters_.emplace(model_, loras, backend(), observer_);
  forget_prompts();
}

void Engine::compute(const Work& work, std::string_view what) {
  prepare();
  const int64_t working = working_bytes(work);
  if (weights_.empty() || working > workspace_->bytes()) {
    const int64_t weights = model_.weight_bytes();
    const int64_t available =
        backend().free_bytes() + workspace_->bytes() + (weights_.empty() ? 0 : weights);
    if (weights + working + kSpareBytes > available) {
      fail(
          "too little memory on {}: the weights need {:.2f} GB and {} {:.2f} GB more, but {:.2f} "
          "GB are free. Choose a smaller size, quantize the model, or close other programs.",
          usage_.device, weights / 1e9, what, (working + kSpareBytes) / 1e9, available / 1e9);
    }
  }
  if (weights_.empty()) load();
  workspace_->run(work, working);
}

Rendering Engine::run(Job job, std::vector<Op>* log) {
  job.resident_threads = backend().info().resident_threads;
  use_loras(job.loras);
  model_.choose_attention(attention_, {job.settings.width, job.settings.height});
  Rendering result;
  compute(
      [&](Context& context) {
        if (log != nullptr) context.record_into(*log);
        result = render(context, model_.model(), job, prompts_);
      },
      fmt::format("a {}x{} image", job.settings.width, job.settings.height));
  return result;
}

}  // namespace linocut
