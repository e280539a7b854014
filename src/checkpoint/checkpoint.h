#pragma once

#include "checkpoint/receipt.h"
#include "linocut/observer.h"

namespace linocut {

// A folder that linocut wrote. Whatever comes out of it is held to its receipt.
class Checkpoint {
 public:
  // Brings files into the folder, where they may have yet to be downloaded.
  using Fetch = std::function<void(const std::vector<std::string>& names)>;
  explicit Checkpoint(fs::path folder, Fetch fetch = [](const auto&) {});

  const Receipt& receipt() const { return receipt_; }
  // The names of the files in one of its folders.
  std::vector<std::string> files_in(const std::string& folder) const;
  // The path of a file, once its SHA-256 has been checked.
  fs::path checked_file(const std::string& name, const Observer& observer) const;
  // Their checksums are checked as they are read.
  TensorSet tensors(const std::string& component) const;

  // Reads every byte.
  void check_everything(Observer& observer) const;

 private:
  const Receipt::FileRecord& record_of(const std::string& name) const;
  TensorSet read_shard(const std::string& name) const;

  fs::path folder_;
  Fetch fetch_;
  Receipt receipt_;
};

}  // namespace linocut
