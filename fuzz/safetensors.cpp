// One part is a whole file. More are its header, its data, config.json and
// quantization_config.json, and the lengths are then made to fit, so that the dialects are reached.

#include "core/json.h"
#include "formats/weight_files.h"
#include "harness.h"

namespace linocut::fuzz {
namespace {

size_t data_bytes(std::string_view header) {
  size_t end = 0;
  for (const Json& entry : parse_json_object(header, "header")) {
    if (!entry.contains("data_offsets")) continue;
    for (const Json& offset : entry["data_offsets"]) {
      if (offset.is_number_unsigned()) end = std::max(end, offset.get<size_t>());
    }
  }
  return std::min<size_t>(end, 1 << 16);
}

}  // namespace

void run(std::string_view input) {
  const auto parts = split(input, 4);
  std::string file(input);
  if (parts[0].size() < input.size()) {
    file = little_endian(parts[0].size(), 8).append(parts[0]).append(parts[1]);
    file.resize(8 + parts[0].size() + data_bytes(parts[0]), '8');
  }
  put("config.json", parts[2]);
  put("quantization_config.json", parts[3]);
  read_everything(read_weights(put("model.safetensors", file)));
}

}  // namespace linocut::fuzz
