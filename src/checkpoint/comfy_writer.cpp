#include "checkpoint/comfy_writer.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"
#include "core/elements.h"
#include "core/fail.h"
#include "core/json.h"
#include "formats/containers/safetensors.h"
#include "formats/dialects/dialects.h"
#include "formats/encoded.h"
#include "weights/folding.h"
#include "weights/names.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

constexpr size_t kComfyNaming = 1;

// One tensor of the file.
struct Output {
  std::string name;
  Shape shape;
  DType type;
  std::vector<Binding> parts;

  std::string marker_name() const { return name.substr(0, name.rfind('.')) + kComfyMarker; }
};

// ComfyUI has no FP8 activations with a scale for each token, and its own would saturate.
std::string marker_of(const Output& output) {
  if (output.type == DType::kFp8)
    return Json{{"format", "float8_e4m3fn"}, {"full_precision_matrix_mult", true}}.dump();
  Json marker{{"format", "int8_tensorwise"}};
  const int group = output.parts[0].rotation;
  if (group > 1) marker.update({{"convrot", true}, {"convrot_groupsize", group}});
  return marker.dump();
}

std::vector<Output> plan_outputs(const WeightList& list, const BoundComponent& component) {
  std::map<std::string, Binding> bindings;
  for (const Binding& binding : component.all()) bindings.emplace(binding.name, binding);
  std::vector<Output> outputs;
  for (const Weight& weight : list.weights()) {
    for (const PartGroup& group : group_parts(list, weight, kComfyNaming)) {
      Output& output = outputs.emplace_back(Output{group.name, group.shape(), weight.tensor->type});
      for (const Weight::Part& part : group.parts) output.parts.push_back(bindings.at(part.name));
    }
  }
  // ComfyUI runs even what cannot reach the picture.
  for (const auto& [name, tensor] : component.unused) {
    if (tensor.shape.empty() || tensor.elements() == 0 || !is_float(decoded(tensor))) continue;
    outputs.push_back(
        {name, tensor.shape, DType::kBf16, {{name, WeightKind::kMatrix, decoded(tensor)}}});
  }
  return outputs;
}

float largest_of(const std::vector<Piece>& pieces, Observer& observer) {
  std::vector<float> largest(pieces.size());
  stream(pieces.size(), "", observer, [&](int64_t i) {
    std::vector<float> by_row(pieces[i].rows);
    for_each_row(pieces[i], [&](int64_t row, const float* values) {
      by_row[row] = largest_magnitude(values, pieces[i].cols);
    });
    largest[i] = largest_magnitude(by_row.data(), by_row.size());
  });
  return largest_magnitude(largest.data(), largest.size());
}

void write_output(const Output& output, const SafetensorsWriter& file, Observer& observer) {
  const std::vector<Piece> pieces = cut_into_pieces(output.parts);
  const std::string scale_name = output.name + kScaleSuffix;
  float scale = 1;
  if (output.type == DType::kFp8) {
    scale = scale_for(largest_of(pieces, observer), kFp8Max);
    require_finite(output.parts[0], {&scale, 1});
    file.write(scale_name, 0, std::as_bytes(std::span(&scale, 1)));
  }
  stream(pieces.size(), "", observer, [&](int64_t i) {
    const Piece& piece = pieces[i];
    const int64_t first = piece.binding->first - output.parts[0].first + piece.first;
    if (output.type == DType::kFp8) {
      std::vector<uint8_t> codes(piece.rows * piece.cols);
      for_each_row(piece, [&](int64_t row, const float* values) {
        std::transform(values, values + piece.cols, &codes[row * piece.cols],
                       [&](float value) { return to_fp8(value / scale); });
      });
      return file.write(output.name, first * piece.cols, std::as_bytes(std::span(codes)));
    }
    const Tensor host = read_packed(piece, output.type);
    const int64_t stride = output.shape.size() > 1 ? host.row_bytes : size_of(output.type);
    file.write(output.name, first * stride,
               {host.data, static_cast<size_t>(host.rows * host.row_bytes)});
    if (host.scales != nullptr)
      file.write(scale_name, first * sizeof(float),
                 std::as_bytes(std::span(host.scales, host.rows)));
  });
  if (is_quantized(output.type)) {
    const std::string marker = marker_of(output);
    file.write(output.marker_name(), 0, std::as_bytes(std::span(marker)));
  }
}

}  // namespace

BoundLayer in_comfy_fp8(BoundLayer layer, Observer& observer) {
  const float scale = scale_for(largest_of(cut_into_pieces(layer.bindings), observer), kFp8Max);
  for (Binding& part : layer.bindings) {
    part.values = with_values_changed(part.values, [scale](int64_t, std::span<float> values) {
      for (float& value : values) value = scale * from_fp8(to_fp8(value / scale));
    });
  }
  return layer;
}

void write_comfy(const WeightList& list, BoundComponent component, const fs::path& path,
                 bool replace, Observer& observer) {
  Metadata metadata = fold_smoothing(list, component);
  metadata["format"] = "pt";
  const std::vector<Output> outputs = plan_outputs(list, component);
  std::vector<SafetensorsWriter::Entry> entries;
  for (const Output& output : outputs) {
    entries.push_back({output.name, output.type, output.shape});
    if (!is_quantized(output.type)) continue;
    entries.push_back({output.name + kScaleSuffix, DType::kF32,
                       output.type == DType::kFp8 ? Shape() : Shape{output.shape[0], 1}});
    entries.push_back({output.marker_name(), DType::kU8, {std::ssize(marker_of(output))}});
  }
  StagedPath staged(path);
  const SafetensorsWriter file(File::create(staged.path(), path), entries, metadata);
  for (size_t i = 0; i < outputs.size(); ++i) {
    observer.progress("write", i, outputs.size());
    write_output(outputs[i], file, observer);
  }
  observer.progress("write", 1, 1);
  file.finish();
  if (replace) return staged.commit();
  if (!staged.commit_as(path)) {
    fail("{}: was made by another run meanwhile. Name another file, or add --force to replace it.",
         path.string());
  }
}

}  // namespace linocut
