#include "runtime/device.h"

#include "core/fail.h"

namespace linocut {

Device::Device(const PipelineOptions& options, std::launch when, Observer& observer)
    : observer_(observer),
      memory_limit_(options.memory_limit),
      opening_(std::async(when, open, options.device)) {}

Device::Opened Device::open(const std::string& name) {
  if (name != "auto") return {open_backend(name)};
  try {
    return {open_backend("cuda")};
  } catch (const Error& error) {
    return {open_backend("cpu"), fmt::format("running on the CPU, because {}", error.what())};
  }
}

Backend& Device::backend() {
  if (opening_.valid()) {
    Opened opened = opening_.get();
    if (!opened.notice.empty()) observer_.notice(opened.notice);
    backend_ = std::move(opened.backend);
  }
  if (!backend_) fail("the device could not be opened. Start again with another.");
  return *backend_;
}

}  // namespace linocut
