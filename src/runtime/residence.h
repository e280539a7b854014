#pragma once

#include "ops/context.h"
#include "runtime/placement.h"

namespace linocut {

// A model's weights, where a placement puts them.
class Residence final : public WeightSource {
 public:
  Residence(Placement placement, Backend& backend);
  ~Residence() override;

  void load(std::vector<Binding> bindings, std::string_view stage, Observer& observer);
  // For more components, where neither placement streams.
  void widen_to(Placement placement) { placement_ = std::move(placement); }
  const Placement& placement() const { return placement_; }

  Tensor fetch(const Tensor& weight) override;

 private:
  void pin(std::span<const Binding> bindings, std::string_view stage, Observer& observer);

  Placement placement_;
  Backend& backend_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
  std::shared_ptr<std::byte> slots_;
  int next_slot_ = 0;
  std::map<const Tensor*, std::vector<Binding>> in_files_;
};

}  // namespace linocut
