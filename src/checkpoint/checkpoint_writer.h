#pragma once

#include <future>

#include "checkpoint/receipt.h"
#include "core/file.h"
#include "linocut/observer.h"
#include "weights/binding.h"

namespace linocut {

// Builds a checkpoint in a hidden folder, and moves it out only once the receipt is on disk. Of
// what the target holds, it replaces only the files that a valid receipt lists.
class CheckpointWriter {
 public:
  // Refuses a target that holds anything, unless that is a checkpoint and `replace` is set.
  static fs::path check_target(const fs::path& output, bool replace);

  CheckpointWriter(const fs::path& output, bool replace, Observer& observer);

  void add_text(const std::string& name, std::string_view text);
  void write(const BoundComponent& component);
  // Adds what it has written to the receipt.
  void commit(Receipt receipt);

 private:
  File create(const std::string& name) const;
  void write_text(const std::string& name, std::string_view text) const;
  void write_shard(const std::string& name, std::span<const Binding> bindings);
  void seal(const std::string& name);

  fs::path target_;
  bool replace_;
  bool target_existed_;
  Observer& observer_;
  StagedPath staged_;
  Receipt written_;
  std::vector<std::future<void>> sealing_;  // last, so that they end before the rest goes
};

}  // namespace linocut
