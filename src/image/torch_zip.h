#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/stored.h"

struct zip;

namespace linocut {

// A flat state dict of float32 tensors, as torch.save has written it since PyTorch 1.6. The pickle
// is searched as plain bytes and never interpreted, so the caller must know names and shapes.
class TorchZip {
 public:
  TorchZip(std::string bytes, std::string origin);

  // The tensor must be contiguous, and fill its storage.
  std::vector<float> read(const std::string& name, const Shape& shape) const;

 private:
  std::string entry(const std::string& name, int64_t max_bytes) const;

  std::string bytes_;
  std::string origin_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::string pickle_;
};

}  // namespace linocut
