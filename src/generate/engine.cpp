#include "generate/engine.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/host_memory.h"
#include "core/stopwatch.h"
#include "hash/digest.h"
#include "weights/loader.h"

namespace linocut {
namespace {

// More would mostly add overlap, and the transformer's activations are the larger by then.
constexpr int kMostStrips = 16;
// Pinned memory cannot be paged out, so the rest of the machine keeps this much.
constexpr int64_t kUnpinnedBytes = 2'000'000'000;
// Streamed weights leave one part in so many of their room, so that a longer prompt or a LoRA does
// not mean loading again.
constexpr int kSpareShare = 16;

}  // namespace

Engine::Engine(const PipelineOptions& options, Quantizer quantizer, Observer& observer)
    : observer_(observer),
      device_(options, std::launch::async, observer),
      model_(options.source, observer),
      quantizer_(std::move(quantizer)),
      attention_(options.attention) {}

Usage Engine::usage() {
  usage_.peak_bytes = backend().peak_bytes();
  return usage_;
}

void Engine::watching_files(const std::function<void()>& task) {
  model_.require_unchanged();
  try {
    task();
  } catch (const Error&) {
    model_.require_unchanged();  // which would be the cause
    throw;
  }
  model_.require_unchanged();
}

void Engine::prepare() {
  if (workspace_) return;
  usage_ = {backend().info().id, backend().info().name};
  model_.bind(quantizer_.needs_dense, backend());
  start_hashing();
  usage_.idle_bytes = backend().peak_bytes();
  const Stopwatch watch;
  model_.apply(quantizer_.recipe(model_, device_));
  usage_.load_s = watch.seconds();
  overlay_.packed = model_.packed_layers(attention_, {model_.side(), model_.side()});
  workspace_.emplace(backend(), observer_);
}

void Engine::start_hashing() {
  if (hashed_ || hashing_.valid()) return;
  hashing_ =
      std::async(std::launch::async, check_sha256, model_.pinned_hashes(), std::cref(observer_));
}

void Engine::finish_hashing() {
  while (!hashed_) {
    start_hashing();
    try {
      hashing_.get();
      hashed_ = true;
    } catch (const Cancelled&) {
      observer_.throw_if_cancelled();  // or else it was an earlier call that was cancelled
    }
  }
}

std::vector<BoundComponent> Engine::components() const {
  std::vector<BoundComponent> all = merge_ ? merge_->components() : model_.components();
  all.insert(all.end(), model_.readers().begin(), model_.readers().end());
  std::erase_if(all, [&](const BoundComponent& one) { return !needed_.contains(one.name); });
  return all;
}

void Engine::load(Placement placement) {
  const Stopwatch watch;
  // Where nothing is streamed, what is there stays, and the rest joins it.
  std::unique_ptr<Residence> weights = std::move(weights_);
  if (weights && weights->placement().streamed.empty() && placement.streamed.empty()) {
    weights->widen_to(std::move(placement));
  } else {
    weights.reset();
    loaded_.clear();
    weights = std::make_unique<Residence>(std::move(placement), backend());
  }
  std::vector<Binding> transformer;
  std::vector<Binding> rest;
  for (const BoundComponent& component : components()) {
    if (!loaded_.insert(component.name).second) continue;
    auto& part = component.name == kTransformer ? transformer : rest;
    for (Binding& binding : component.all()) part.push_back(std::move(binding));
  }
  if (!transformer.empty()) {
    weights->load(std::move(transformer), "load transformer", observer_);
    usage_.transformer_peak_bytes = backend().peak_bytes();
  }
  if (!rest.empty()) weights->load(std::move(rest), "load the rest", observer_);
  finish_hashing();
  if (merge_) adapters_.require_unchanged();
  weights_ = std::move(weights);
  usage_.streamed_bytes = weights_->placement().streamed_bytes;
  usage_.load_peak_bytes = backend().peak_bytes();
  usage_.load_s += watch.seconds();
}

void Engine::use_loras(const std::vector<Lora>& loras) {
  prepare();
  if (adapters_.are(loras)) return;
  const Stopwatch watch;
  Adapters next(model_, loras, observer_);
  if (adapters_.reach_the_encoder() || next.reach_the_encoder()) encodings_.forget_prompts();
  workspace_->forget();
  overlay_.adapters.clear();
  low_rank_.reset();
  if (next.merge_stamp() != std::exchange(adapters_, {}).merge_stamp()) {
    weights_.reset();
    merge_.reset();
    if (!next.merged().empty()) merge_.emplace(model_, next.merged(), observer_);
  }
  adapters_ = std::move(next);
  if (!adapters_.low_rank().empty())
    overlay_.adapters = low_rank_.emplace(model_, adapters_.low_rank()).by_layer();
  usage_.load_s += watch.seconds();
}

// For the weights, the LoRAs and the work, as if none of them were there yet.
int64_t Engine::room() {
  return room_on(backend(), device_.memory_limit(),
                 workspace_->bytes() + (weights_ ? weights_->placement().device_bytes : 0) +
                     (low_rank_ && low_rank_->is_loaded() ? low_rank_->bytes() : 0));
}

Placement Engine::placement_for(int64_t room) {
  if (!backend().info().is_host) {
    Placement pinned = place(components(), room, Home::kPinned);
    const bool holds_some = weights_ && weights_->placement().home == Home::kPinned;
    const int64_t held = holds_some ? weights_->placement().total_streamed_bytes() : 0;
    if (pinned.streamed.empty() ||
        pinned.total_streamed_bytes() + kUnpinnedBytes <= free_host_bytes() + held)
      return pinned;
  }
  return place(components(), room, Home::kFile);
}

void Engine::reconsider_streaming(int64_t working) {
  if (!weights_ || loaded_ != needed_) return;
  const Placement& present = weights_->placement();
  bool streams_too_much = false;
  if (!present.streamed.empty()) {
    const int64_t left = room() - working - low_rank_bytes();
    const Placement other = place(components(), left, present.home);
    streams_too_much = other.device_bytes <= left &&
                       (other.streamed.empty() || other.device_bytes - present.device_bytes >
                                                      2 * left / kSpareShare + present.slot_bytes);
  }
  if (patience_.runs_out(streams_too_much)) weights_.reset();
}

bool Engine::has_room(int64_t working) const {
  return weights_ && loaded_ == needed_ && working <= workspace_->bytes() &&
         (!low_rank_ || low_rank_->is_loaded());
}

void Engine::make_room(int64_t working, std::string_view what) {
  if (has_room(working)) return;
  workspace_->release();
  const int64_t all = room();
  const int64_t left = all - working - low_rank_bytes();
  if (!weights_ || loaded_ != needed_ || weights_->placement().device_bytes > left) {
    Placement placement = placement_for(left);
    if (placement.device_bytes > left) {
      fail_to_fit(backend(), device_.memory_limit(), all, all - left + placement.device_bytes, what,
                  "choose a smaller size");
    }
    if (!placement.streamed.empty()) {
      Placement roomier = place(components(), left - left / kSpareShare, placement.home);
      if (roomier.device_bytes <= left) placement = std::move(roomier);
      observer_.notice(fmt::format("to fit in memory, {}.", describe(placement)));
    }
    load(std::move(placement));
  }
  if (!low_rank_ || low_rank_->is_loaded()) return;
  low_rank_->load(backend(), observer_);
  adapters_.require_unchanged();
}

Work Engine::overlaid(const Task& task, int strips) const {
  return [this, &task, strips](Context& context) {
    context.use(overlay_);
    task.work(context, strips);
  };
}

std::pair<int64_t, int> Engine::fit(const Task& task) {
  prepare();
  for (const BoundComponent& component : model_.components()) {
    if (task.components.empty() || std::ranges::contains(task.components, component.name))
      needed_.insert(component.name);
  }
  needed_.insert(task.readers.begin(), task.readers.end());
  const auto rehearse = [&](int strips) { return working_bytes(overlaid(task, strips)); };
  int64_t working = rehearse(1);
  reconsider_streaming(working);
  int chosen = 1;
  if (has_room(working)) return {working, chosen};

  // Strips change pixels, so they wait until all that can be streamed is.
  const int64_t left = room() - low_rank_bytes();
  const int64_t most = left - std::min(resident_bytes(components()), placement_for(0).device_bytes);
  for (int strips = 2; working > most && strips <= kMostStrips; strips *= 2) {
    const int64_t less = rehearse(strips);
    if (less >= working) continue;
    working = less;
    chosen = strips;
  }
  make_room(working, task.what);
  if (chosen > 1)
    observer_.notice(fmt::format(
        "to fit in memory, the picture is decoded in {} strips, which is slower.", chosen));
  return {working, chosen};
}

void Engine::compute(const Task& task) {
  watching_files([&] {
    const auto [working, strips] = fit(task);
    workspace_->run(overlaid(task, strips), working, weights_.get());
    // Streamed layers and embeddings are merged as they are used.
    if (merge_) adapters_.require_unchanged();
  });
}

Task Engine::begin(const Job& job, decltype(Task::work) work) {
  watching_files([&] { use_loras(job.request.loras); });
  if (!job.references.empty()) adapters_.require_none_for_the_tower();
  use_size({job.settings.width, job.settings.height});
  const std::string beside = job.references.empty() ? "" : " with these references";
  return {std::move(work),
          fmt::format("a {}x{} image{}", job.settings.width, job.settings.height, beside),
          {},
          readers_for(job)};
}

const PreviewMap* Engine::previews_for(const Task& task) {
  if (!observer_.wants_previews()) return nullptr;
  if (preview_map_) return &*preview_map_;
  // With room for the task too, so that the weights load once.
  std::optional<PreviewMap> map;
  const auto work = [&](Context& context, int strips) {
    if (context.is_rehearsal()) task.work(context, strips);
    map.emplace(context, model_.model());
  };
  compute({work, task.what + " with previews", {}, task.readers});
  return &preview_map_.emplace(std::move(*map));
}

void Engine::load_for(const Job& job) {
  const Task task = begin(job, [&](Context& context, int strips) {
    render(context, model_.model(), job, encodings_, strips);
  });
  watching_files([&] { fit(task); });
}

void Engine::load_for_any() {
  constexpr int kTokens = 64;
  model_.tokenizer();
  const Variant& usual = model_.nearest_variant();
  const Model& model = model_.model();
  Request request{.steps = model.fixed_steps > 0 ? model.fixed_steps : usual.steps,
                  .cfg = usual.cfg};
  try {
    load_for(make_random_job(request, kTokens));
  } catch (const TooLarge&) {
    request.width = request.height = model.side_multiple;
    load_for(make_random_job(request, kTokens));
  }
}

Rendering Engine::run(const Job& job, std::vector<Op>* log) {
  Rendering result;
  const PreviewMap* previews = nullptr;
  const Task task = begin(job, [&](Context& context, int strips) {
    if (log != nullptr) context.record_into(*log);
    result = render(context, model_.model(), job, encodings_, strips, previews);
  });
  previews = previews_for(task);
  compute(task);
  return result;
}

std::vector<float> Engine::sample(const Job& job) {
  std::vector<float> latent;
  const PreviewMap* previews = nullptr;
  Task task = begin(job, [&](Context& context, int strips) {
    latent = denoise(context, model_.model(), job, encodings_, strips, INT_MAX, previews).latent;
  });
  task.components = {kTransformer};
  if (std::ranges::contains(job.prompts, nullptr, &Prompt::encoded))
    task.components.emplace_back(kTextEncoder);
  previews = previews_for(task);
  compute(task);
  return latent;
}

void Engine::forget() {
  pictures_ = {};
  encodings_ = {};
  if (workspace_) workspace_->forget();
}

void Engine::unload() {
  weights_.reset();
  needed_.clear();
  if (low_rank_) low_rank_->unload();
  if (workspace_) workspace_->release();
}

}  // namespace linocut
