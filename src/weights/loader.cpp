#include "weights/loader.h"

#include <algorithm>

#include "core/convert.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

bool starts_weight(const Binding& binding) {
  return binding.weight != nullptr && binding.first == 0;
}

// From [outputs, inputs, 3, 3] to the layout of op::Convolution.
void load_filter(const Piece& piece, const Upload& upload) {
  std::vector<float> stored(piece.rows * piece.cols);
  piece.binding->values.read_floats(piece.first * piece.cols, stored);
  const Tensor& weight = *piece.binding->weight;
  const bool upsampling = piece.binding->kind == WeightKind::kUpsamplingFilter;
  const int side = upsampling ? 2 : 3;
  const int phases = upsampling ? 4 : 1;
  const int64_t tap_width = weight.cols / (side * side);
  // Taps that fall on the same pixel of the small image add up.
  const auto fold = [&](int tap, int phase) {
    return upsampling ? (phase + tap + 1) / 2 - phase : tap;
  };
  std::vector<float> filter(weight.cols);
  for (int phase = 0; phase < phases; ++phase) {
    const int64_t first = phase * weight.rows / phases + piece.first;
    upload(weight.slice_rows(first, piece.rows), [&](const Tensor& host) {
      for (int64_t row = 0; row < piece.rows; ++row) {
        std::fill(filter.begin(), filter.end(), 0.0F);
        for (int tap = 0; tap < 9; ++tap) {
          const int folded = fold(tap / 3, phase / 2) * side + fold(tap % 3, phase % 2);
          for (int64_t input = 0; input < piece.cols / 9; ++input) {
            filter[folded * tap_width + input] += stored[row * piece.cols + input * 9 + tap];
          }
        }
        store_row(filter.data(), host, row);
      }
    });
  }
}

void load_piece(const Piece& piece, const Upload& upload) {
  const Binding& binding = *piece.binding;
  const auto fill = [&](const Tensor& host) { read_piece(piece, host); };
  switch (binding.kind) {
    case WeightKind::kVector:
      return upload(binding.weight->slice_cols(binding.first, piece.cols), [&](const Tensor& host) {
        fill(host);
        for (float& value : std::span(host.row<float>(0), host.cols)) value += binding.addend;
      });
    case WeightKind::kMatrix:
      return upload(binding.weight->slice_rows(binding.first + piece.first, piece.rows), fill);
    case WeightKind::kFilter:
    case WeightKind::kUpsamplingFilter:
      return load_filter(piece, upload);
    case WeightKind::kHostTable:
      // It is used a row at a time, so this is the one pass that can check it.
      if (binding.values.unchecked_read) read_packed(piece, binding.values.type.value());
      return;
  }
}

}  // namespace

int64_t resident_bytes(std::span<const Binding> bindings) {
  int64_t bytes = 0;
  for (const Binding& binding : bindings) {
    if (starts_weight(binding)) bytes += binding.weight->storage_bytes();
  }
  return bytes;
}

int64_t resident_bytes(std::span<const BoundComponent> components) {
  int64_t bytes = 0;
  for (const BoundComponent& component : components) bytes += resident_bytes(component.all());
  return bytes;
}

void place_weights(std::span<const Binding> bindings, std::byte* memory) {
  for (const Binding& binding : bindings) {
    if (!starts_weight(binding)) continue;
    *binding.weight = binding.weight->placed_at(memory);
    memory += binding.weight->storage_bytes();
  }
}

void fill_weights(std::span<const Binding> bindings, const Upload& upload, std::string_view stage,
                  Observer& observer) {
  const std::vector<Piece> pieces = cut_into_pieces(bindings);
  stream(pieces.size(), stage, observer, [&](int64_t i) { load_piece(pieces[i], upload); });
}

void upload_weights(std::span<const Binding> bindings, Backend& backend, std::string_view stage,
                    Observer& observer) {
  fill_weights(bindings, std::bind_front(&Backend::upload, &backend), stage, observer);
}

std::shared_ptr<std::byte> load_weights(std::vector<Binding> bindings, Backend& backend,
                                        std::string_view stage, Observer& observer) {
  find_fp4_scales(bindings, stage, observer);
  std::shared_ptr<std::byte> memory =
      backend.allocate(std::max<int64_t>(resident_bytes(bindings), 1));
  place_weights(bindings, memory.get());
  upload_weights(bindings, backend, stage, observer);
  backend.synchronize();
  return memory;
}

}  // namespace linocut
