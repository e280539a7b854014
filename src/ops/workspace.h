#pragma once

#include "ops/context.h"

namespace linocut {

// Work that asks for the same memory whenever it runs.
using Work = std::function<void(Context&)>;

// Rehearses the work, and gives the size of the arena that it needs.
int64_t working_bytes(const Work& work, LayerHooks* hooks = nullptr);

// An arena's memory, kept from one piece of work to the next.
class Workspace {
 public:
  Workspace(Backend& backend, Observer& observer) : backend_(backend), observer_(observer) {}

  int64_t bytes() const { return bytes_; }
  void release();
  // What the last work kept is of no more use.
  void forget() { kept_key_.clear(); }
  // `bytes` is the work's working_bytes().
  void run(const Work& work, int64_t bytes, WeightSource* weights = nullptr,
           LayerHooks* hooks = nullptr);

 private:
  Backend& backend_;
  Observer& observer_;
  std::shared_ptr<std::byte> memory_;
  int64_t bytes_ = 0;
  std::string kept_key_;
};

}  // namespace linocut
