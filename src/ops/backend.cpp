#include "ops/backend.h"

#include <dlfcn.h>

#include <charconv>

#include "core/fail.h"
#include "core/file.h"

namespace linocut {

std::unique_ptr<Backend> open_backend(std::string_view device) {
  constexpr std::string_view kIndexed = "cuda:";
  int index = 0;
  bool known = device == "cpu" || device == "cuda";
  if (device.starts_with(kIndexed)) {
    const auto [end, error] =
        std::from_chars(device.begin() + kIndexed.size(), device.end(), index);
    known = error == std::errc() && end == device.end() && index >= 0;
  }
  if (!known) fail("'{}' is not a device. Use auto, cpu, cuda or cuda:N.", device);

  const bool cpu = device == "cpu";
  const fs::path path =
      installed(LINOCUT_MODULE_DIR) / (cpu ? "liblinocut_cpu.so" : "liblinocut_cuda.so");
  // Never closed: the module's runtime keeps threads until the process ends.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    fail("the {} back end cannot be loaded ({}). Build linocut with {} installed.",
         cpu ? "CPU" : "CUDA", dlerror(), cpu ? "oneDNN" : "the CUDA toolkit");
  }
  const auto create =
      reinterpret_cast<decltype(&linocut_create_backend)>(dlsym(module, "linocut_create_backend"));
  return std::unique_ptr<Backend>(create(index));
}

}  // namespace linocut
