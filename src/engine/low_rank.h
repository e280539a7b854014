#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "checkpoint/lora.h"
#include "engine/open_model.h"
#include "ops/backend.h"

namespace linocut {

// Plain LoRAs, attached to a bound model's layers for as long as this lives. They touch no weight.
class LowRankTerms {
 public:
  LowRankTerms(const OpenModel& model, std::span<const Update> updates);
  LowRankTerms(const LowRankTerms&) = delete;
  LowRankTerms& operator=(const LowRankTerms&) = delete;
  ~LowRankTerms();

  int64_t bytes() const;
  bool is_loaded() const { return memory_ != nullptr; }
  // Until then they can only be rehearsed.
  void load(Backend& backend, Observer& observer);

 private:
  std::map<Layer*, Adapter> adapters_;
  std::vector<Binding> bindings_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace linocut
