#include "checkpoint/format.h"

#include <climits>

#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/streaming.h"
#include "core/fail.h"
#include "core/json.h"

namespace linocut {
namespace {

constexpr const char* kVersionKey = "linocut_format_version";

void check_version(const std::string& origin, const std::string& version) {
  if (version == std::to_string(kFormatVersion)) return;
  fail("{}: has checkpoint format {:.20}, and this linocut reads up to {}. Upgrade linocut.",
       origin, version, kFormatVersion);
}

// Matrices are stored as they are used. The rest keep their type, because the loader works on
// them before it rounds.
DType written_type(const Binding& binding) {
  if (binding.kind == WeightKind::kHostTable) return DType::kBf16;
  const bool matrix =
      binding.kind == WeightKind::kMatrix || binding.kind == WeightKind::kQuantizable;
  return matrix ? binding.weight->type : binding.values.type.value();
}

}  // namespace

Manifest read_manifest(const fs::path& path) {
  const Config config(path);
  const int version = config.integer("format_version", 1, INT_MAX);
  check_version(path.string(), std::to_string(version));
  return {version, config.text("scheme"), config.text("variant")};
}

std::string to_json(const Manifest& manifest) {
  const Json fields{{"format_version", manifest.format_version},
                    {"scheme", manifest.scheme},
                    {"variant", manifest.variant}};
  return fields.dump(2) + "\n";
}

void check_format_version(const TensorSet& set) {
  const auto version = set.metadata.find(kVersionKey);
  if (version != set.metadata.end()) check_version(set.origin, version->second);
}

void write_weights(std::span<const Binding> bindings, File file, std::string_view stage,
                   Observer& observer) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Binding& binding : bindings) {
    entries.push_back({binding.name, written_type(binding), binding.values.shape});
    if (written_type(binding) != DType::kFp8) continue;
    entries.push_back({binding.name + kScaleSuffix, DType::kF32, {binding.values.shape[0], 1}});
  }
  const SafetensorsWriter writer(std::move(file), entries,
                                 {{"format", "pt"}, {kVersionKey, std::to_string(kFormatVersion)}});

  for_each_piece(bindings, written_type, stage, observer, [&](const Piece& piece) {
    const Binding& binding = *piece.binding;
    const DType type = written_type(binding);
    const Tensor packed{type, piece.rows, piece.cols, piece.cols * size_of(type)};
    thread_local std::vector<std::byte> memory;
    memory.resize(packed.storage_bytes());
    const Tensor host = packed.placed_at(memory.data());
    read_piece(piece, host);
    writer.write(binding.name, piece.first * host.row_bytes,
                 std::span(memory).first(piece.rows * host.row_bytes));
    if (host.scales == nullptr) return;
    writer.write(binding.name + kScaleSuffix, piece.first * sizeof(float),
                 std::as_bytes(std::span(host.scales, piece.rows)));
  });
  writer.finish();
}

}  // namespace linocut
