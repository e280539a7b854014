#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "catalog/open_model.h"
#include "ops/backend.h"
#include "weights/lora.h"

namespace linocut {

// Plain LoRAs, which run beside a bound model's layers. They touch no weight.
class LowRankTerms {
 public:
  LowRankTerms(const OpenModel& model, std::span<const Update> updates);

  std::map<const Layer*, const Adapter*> by_layer() const;
  int64_t bytes() const;
  bool is_loaded() const { return memory_ != nullptr; }
  // Until then they can only be rehearsed.
  void load(Backend& backend, Observer& observer);
  void unload() { memory_.reset(); }

 private:
  std::map<Layer*, Adapter> adapters_;
  std::vector<Binding> bindings_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace linocut
