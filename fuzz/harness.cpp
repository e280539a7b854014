#include "harness.h"

#include <fstream>

#include "formats/encoded.h"
#include "linocut/error.h"

namespace linocut::fuzz {

std::vector<std::string_view> split(std::string_view input, size_t count) {
  constexpr std::string_view kCut = "\n--8<--\n";
  std::vector<std::string_view> parts;
  for (size_t cut = input.find(kCut); cut != std::string_view::npos; cut = input.find(kCut)) {
    parts.push_back(input.substr(0, cut));
    input.remove_prefix(cut + kCut.size());
  }
  parts.push_back(input);
  parts.resize(std::max(parts.size(), count));
  return parts;
}

fs::path put(const std::string& name, std::string_view bytes) {
  static const StagedPath folder(fs::temp_directory_path() / "fuzz");
  fs::create_directory(folder.path());
  fs::path path = folder.path() / name;
  fs::remove(path);
  if (!bytes.empty()) std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string little_endian(uint64_t value, int bytes) {
  return {reinterpret_cast<const char*>(&value), static_cast<size_t>(bytes)};
}

void read_everything(const TensorSet& set) {
  for (const auto& [name, tensor] : set.tensors) {
    if (!tensor.type || tensor.elements() == 0) continue;
    decoded(tensor).read_all();
    if (tensor.shape.size() == 2) decoded(slice_rows(tensor, tensor.shape[0] - 1, 1)).read_all();
  }
}

}  // namespace linocut::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  linocut::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const linocut::Error&) {
  return 0;
}
