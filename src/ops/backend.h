#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/ops.h"

namespace linocut {

struct DeviceInfo {
  std::string id;    // "cpu", or "cuda:0"
  std::string name;  // the card's
  // Shapes the noise of PyTorch's CUDA generator. Without a card, it is an H100's.
  int64_t resident_threads = 132 * 2048;
  int64_t runtime_bytes = 0;  // what the process takes there before it allocates anything
  bool is_host = false;
};

// Gets a tensor in host memory.
using HostAccess = std::function<void(const Tensor&)>;

// Says how a layer runs, given the form that its file asks for. A weight that is held in another
// type than its input's is expanded for each use.
class FormChooser {
 public:
  virtual ~FormChooser() = default;
  // MXFP8's block scales fit in FP8's own exponent.
  virtual Form choose(Form asked) const {
    return asked == Form{DType::kMxFp8, DType::kFp8} ? Form{DType::kFp8, DType::kFp8} : asked;
  }
};

// A device's memory and operations. Work runs in the order given, but perhaps after the call.
class Backend : public FormChooser {
 public:
  virtual DeviceInfo info() const = 0;
  virtual int64_t free_bytes() const = 0;
  // The most memory that has been in use at once.
  virtual int64_t peak_bytes() const = 0;
  // Must be released before the back end.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;

  // Host memory that copy_ahead() reads fastest. A system may refuse it.
  virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;
  // Copies beside the work, in time for all that is given later. The destinations are kSlots places
  // in turn, each used until the next call, so a copy waits only for the work on its own place.
  static constexpr int kSlots = 3;
  virtual void copy_ahead(std::byte* to, const std::byte* from, int64_t bytes) = 0;

  // `fill` writes what `to` shall hold. Many threads may upload at once. Both transfers move whole
  // rows, so a slice of columns may have only one.
  virtual void upload(const Tensor& to, const HostAccess& fill) = 0;
  virtual void download(const Tensor& from, const HostAccess& read) = 0;

  virtual void run(const Op& op) = 0;
  virtual void synchronize() = 0;

  // Notes when the device reaches this point of its work.
  virtual void stamp() = 0;
  // The times noted since the last call, in seconds from any fixed moment.
  virtual std::vector<double> take_stamps() = 0;
};

// Loads the back end for "cpu", or for "cuda" or "cuda-portable", which may end in ":N".
std::unique_ptr<Backend> open_backend(std::string_view device);

}  // namespace linocut

// What a back end's module exports. It gives null for a card that the portable module must take.
extern "C" [[gnu::visibility("default")]] linocut::Backend* linocut_create_backend(
    int device_index);
