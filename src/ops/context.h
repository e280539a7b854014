#pragma once

#include <span>
#include <vector>

#include "linocut/observer.h"
#include "ops/arena.h"
#include "ops/backend.h"
#include "ops/layer.h"

namespace linocut {

class Context;

// Lets calibration watch a model's layers.
class LayerHooks {
 public:
  virtual ~LayerHooks() = default;
  virtual void see_input(Context& /*context*/, const Layer& /*layer*/, const Tensor& /*input*/) {}
  // The function computes the same attention as `exact`, in 8 bits.
  virtual void see_attention(Context& /*context*/, const Layer& /*qkv_layer*/,
                             const Tensor& /*exact*/, const std::function<Buffer()>& /*again*/) {}
};

// Brings weights to the device that do not stay there.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  // Takes a layer's own member, not a copy. The result lasts until the next call.
  virtual Tensor fetch(const Tensor& weight) = 0;
};

// What a model computes with. Without a back end it is a rehearsal: nothing runs, and the arena
// learns how much memory the real run will need.
class Context {
 public:
  explicit Context(LayerHooks* hooks) : hooks_(hooks) {}
  // `left_key` is the kept_key() of the work that used the memory last.
  Context(Backend& backend, std::byte* memory, int64_t bytes, Observer& observer, LayerHooks* hooks,
          std::string left_key = "")
      : backend_(&backend),
        observer_(&observer),
        hooks_(hooks),
        arena_(memory, bytes),
        end_(memory + bytes),
        left_key_(std::move(left_key)) {}

  bool is_rehearsal() const { return backend_ == nullptr; }
  DeviceInfo device() const { return backend_->info(); }
  LayerHooks* hooks() const { return hooks_; }
  int64_t peak_bytes() const { return arena_.peak_bytes() + kept_bytes_; }
  // From now on each operation is appended to `log`, and stamped before and after.
  void record_into(std::vector<Op>& log) { log_ = &log; }
  void fetch_from(WeightSource& source) { source_ = &source; }
  void use(const Overlay& overlay) { overlay_ = &overlay; }

  bool packs(const Layer& qkv) const { return overlay_->packed.contains(&qkv); }
  const Adapter* adapter_of(const Layer& layer) const {
    const auto found = overlay_->adapters.find(&layer);
    return found == overlay_->adapters.end() ? nullptr : found->second;
  }

  Tensor fetch(const Tensor& weight) {
    return source_ != nullptr ? source_->fetch(weight) : weight;
  }

  Buffer make(DType type, int64_t rows, int64_t cols) { return arena_.make(type, rows, cols); }
  Buffer make(int64_t rows, int64_t cols) { return make(DType::kBf16, rows, cols); }

  struct Kept {
    std::byte* memory;
    bool filled;
  };
  // Once in a piece of work: memory at the arena's end, which is still filled if the work before
  // kept it under the same key.
  Kept keep(int64_t bytes, std::string key);
  const std::string& kept_key() const { return kept_key_; }

  // A new tensor whose rows `fill_row` gives in FP32. A rehearsal never calls it.
  Buffer upload(DType type, int64_t rows, int64_t cols,
                const std::function<void(int64_t row, std::span<float>)>& fill_row);
  void fill(const Tensor& to, const std::function<void(int64_t row, std::span<float>)>& fill_row);
  // Both copy whole rows as they lie. A rehearsal reads nothing, and gives nothing.
  void upload_bytes(const Tensor& to, std::span<const uint8_t> bytes);
  std::vector<uint8_t> download_bytes(const Tensor& from);
  void download(const Tensor& from, const HostAccess& read);
  // Row after row. Empty in a rehearsal.
  std::vector<float> download_floats(const Tensor& from);

  void run(const Op& op);
  void synchronize();
  void preview(const Image& image, int step, int steps) {
    if (!is_rehearsal()) observer_->preview(image, step, steps);
  }
  void progress(std::string_view stage, int64_t done, int64_t total);

 private:
  static inline const Overlay kBare;

  const Overlay* overlay_ = &kBare;
  Backend* backend_ = nullptr;
  Observer* observer_ = nullptr;
  LayerHooks* hooks_ = nullptr;
  WeightSource* source_ = nullptr;
  std::vector<Op>* log_ = nullptr;
  Arena arena_;
  std::byte* end_ = nullptr;
  int64_t kept_bytes_ = 0;
  std::string left_key_, kept_key_;
};

// The flag that operations raise when a value is not finite.
class Fault {
 public:
  explicit Fault(Context& context);

  const Tensor& flag() const { return flag_; }
  // Waits for the work so far.
  bool raised() const;

 private:
  Context& context_;
  Buffer flag_;
};

}  // namespace linocut
