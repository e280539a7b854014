#pragma once

#include "engine/open_model.h"
#include "ops/backend.h"

namespace linocut {

// Some LoRAs, attached to a bound model's layers for as long as this lives. The weights
// are never touched, so taking them off restores the model exactly.
class Adapters {
 public:
  Adapters(const OpenModel& model, std::vector<Lora> loras, Observer& observer);
  Adapters(const Adapters&) = delete;
  Adapters& operator=(const Adapters&) = delete;
  ~Adapters();

  // False too once one of their files has changed.
  bool are(const std::vector<Lora>& loras) const;
  bool reach_the_encoder() const { return reach_the_encoder_; }
  int64_t bytes() const;
  bool is_loaded() const { return memory_ != nullptr; }
  // Until then they can only be rehearsed.
  void load(Backend& backend, Observer& observer);

 private:
  std::vector<Lora> loras_;
  std::vector<std::string> stamps_;
  std::map<Layer*, Adapter> adapters_;
  std::vector<Binding> bindings_;
  std::shared_ptr<std::byte> memory_;
  bool reach_the_encoder_ = false;
};

}  // namespace linocut
