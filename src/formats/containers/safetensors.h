#pragma once

#include "core/file.h"
#include "formats/stored.h"

namespace linocut {

// Checks the header against the file, and reads no tensor.
TensorSet read_safetensors(const fs::path& path);

// Lays out a file, whose tensors any number of threads may then fill in any order.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    DType type;
    Shape shape;
  };

  SafetensorsWriter(File file, std::vector<Entry> entries, const Metadata& metadata);

  void write(const std::string& name, int64_t offset, std::span<const std::byte> bytes) const;
  const std::string& header_checksum() const { return header_checksum_; }
  void finish() const { file_.sync(); }

 private:
  File file_;
  std::string header_checksum_;
  int64_t data_start_ = 0;
  std::map<std::string, int64_t> offsets_;
};

}  // namespace linocut
