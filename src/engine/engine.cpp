#include "engine/engine.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/loader.h"
#include "core/fail.h"
#include "core/stopwatch.h"

namespace linocut {
namespace {

// Kernels count pixels in 32 bits.
constexpr int kMaxSide = 8192;
constexpr int kMaxSteps = 1000;
constexpr size_t kMaxPromptBytes = 1 << 20;
// For what the arena does not hold: kernels' code, per-thread panels and the image on the host.
constexpr int64_t kSpareBytes = 128 << 20;

void check_side(std::string_view name, int side, int multiple, int largest) {
  largest = std::min(largest, kMaxSide);
  if (side >= multiple && side <= largest && side % multiple == 0) return;
  fail("a {} of {} is not possible: this model takes multiples of {} up to {}. The nearest is {}.",
       name, side, multiple, largest,
       (std::clamp(side, multiple, largest) + multiple / 2) / multiple * multiple);
}

}  // namespace

Engine::OpenBackend Engine::open_device(const std::string& device) {
  if (device != "auto") return {open_backend(device)};
  try {
    return {open_backend("cuda")};
  } catch (const Error& error) {
    return {open_backend("cpu"), fmt::format("running on the CPU, because {}", error.what())};
  }
}

Engine::Engine(const PipelineOptions& options, Observer& observer)
    : observer_(observer),
      scheme_(options.quantize),
      device_(std::async(std::launch::async, open_device, options.device)),
      model_(options.source, observer) {}

Backend& Engine::backend() {
  const auto& [backend, notice] = device_.get();
  if (usage_.device.empty()) {
    if (!notice.empty()) observer_.notice(notice);
    usage_ = {backend->info().id, backend->info().name, 0, backend->peak_bytes()};
  }
  return *backend;
}

Usage Engine::usage() const {
  Usage usage = usage_;
  usage.peak_bytes = device_.get().backend->peak_bytes();
  return usage;
}

Settings Engine::settle(const Request& request) const {
  const Family& family = model_.family();
  const Variant* variant = model_.variant();
  if (variant == nullptr && !(request.steps && request.cfg)) {
    fail(
        "{}: its files do not tell which variant of {} it is. Give --variant ({}), or both --steps "
        "and --cfg.",
        model_.files().root().path().string(), family.name, variant_names({&family, 1}));
  }
  const Settings settings{request.width.value_or(family.side), request.height.value_or(family.side),
                          request.steps ? *request.steps : variant->steps,
                          request.cfg ? *request.cfg : variant->cfg};
  const Limits limits = model_.model().limits();
  check_side("width", settings.width, limits.side_multiple, limits.largest.width);
  check_side("height", settings.height, limits.side_multiple, limits.largest.height);
  if (settings.steps < 1 || settings.steps > kMaxSteps) {
    fail("{} steps are not possible. Choose from 1 to {}.", settings.steps, kMaxSteps);
  }
  if (!std::isfinite(settings.cfg) || settings.cfg < 1) {
    fail("a guidance scale of {} is not possible. Choose 1, which turns it off, or more.",
         settings.cfg);
  }
  return settings;
}

std::vector<int32_t> Engine::tokenize(const std::string& prompt) {
  if (prompt.size() > kMaxPromptBytes) {
    fail("the prompt has {} bytes, and may have {}. Shorten it.", prompt.size(), kMaxPromptBytes);
  }
  if (!tokenizer_) tokenizer_.emplace(model_.open_tokenizer());
  std::vector<int32_t> tokens = tokenizer_->encode(model_.model().apply_template(prompt));
  const size_t most = model_.model().limits().tokens;
  if (tokens.size() > most) {
    observer_.notice(
        fmt::format("a prompt of {} tokens was cut to its first {}.", tokens.size(), most));
    tokens.resize(most);
  }
  return tokens;
}

void Engine::make_room(const Job& job) {
  Backend& device = backend();
  if (!bound_) model_.bind(scheme_);
  bound_ = true;
  const int64_t working = working_bytes(model_.model(), job);
  if (weights_ && working <= arena_bytes_) return;

  const int64_t weights = resident_bytes(model_.bindings());
  const int64_t available = device.free_bytes() + arena_bytes_ + (weights_ ? weights : 0);
  if (weights + working + kSpareBytes > available) {
    fail(
        "too little memory on {}: the weights need {:.2f} GB and a {}x{} image {:.2f} GB more, but "
        "{:.2f} GB are free. Choose a smaller size, use --quantize fp8, or close other programs.",
        usage_.device, weights / 1e9, job.settings.width, job.settings.height,
        (working + kSpareBytes) / 1e9, available / 1e9);
  }
  if (!weights_) {
    const Stopwatch watch;
    weights_ = load_weights(model_.bindings(), device, observer_);
    usage_.load_s = watch.seconds();
    usage_.load_peak_bytes = device.peak_bytes();
  }
  arena_.reset();
  arena_bytes_ = 0;
  arena_ = device.allocate(working);
  arena_bytes_ = working;
}

Result Engine::run(Job job, std::vector<Op>* log) {
  make_room(job);
  job.resident_threads = backend().info().resident_threads;
  Context context(backend(), arena_.get(), arena_bytes_, observer_);
  if (log != nullptr) context.record_into(*log);
  return render(context, model_.model(), job);
}

}  // namespace linocut
