#include "ops/backend.h"

#include <dlfcn.h>

#include <charconv>

#include "core/fail.h"
#include "core/file.h"

namespace linocut {
namespace {

std::unique_ptr<Backend> create(std::string_view kind, int index) {
  const fs::path path = installed(LINOCUT_MODULE_DIR) / fmt::format("liblinocut_{}.so", kind);
  // Never closed: the module's runtime keeps threads until the process ends.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    const bool cpu = kind == "cpu";
    fail("the {} back end cannot be loaded ({}). Build linocut with {} installed.",
         cpu ? "CPU" : "CUDA", dlerror(), cpu ? "oneDNN" : "the CUDA toolkit");
  }
  const auto create_backend =
      reinterpret_cast<decltype(&linocut_create_backend)>(dlsym(module, "linocut_create_backend"));
  return std::unique_ptr<Backend>(create_backend(index));
}

}  // namespace

std::unique_ptr<Backend> open_backend(std::string_view device) {
  if (device == "cpu") return create(device, 0);
  const std::string_view kind = device.substr(0, device.find(':'));
  int index = 0;
  bool known = kind == "cuda" || kind == "cuda-portable";
  if (known && kind != device) {
    const auto [end, error] =
        std::from_chars(device.begin() + kind.size() + 1, device.end(), index);
    known = error == std::errc() && end == device.end() && index >= 0;
  }
  if (!known) fail("'{}' is not a device. Use auto, cpu, cuda, cuda:N or cuda-portable.", device);

  std::unique_ptr<Backend> tuned = kind == "cuda" ? create(kind, index) : nullptr;
  return tuned ? std::move(tuned) : create("cuda_portable", index);
}

}  // namespace linocut
