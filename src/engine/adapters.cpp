#include "engine/adapters.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/loader.h"
#include "checkpoint/lora.h"
#include "checkpoint/streaming.h"
#include "core/fail.h"

namespace linocut {
namespace {

// Each part's terms, which join into one of their ranks' sum.
using TermsByPart = std::map<size_t, std::vector<LoraTerm>>;

int padded_rank(const std::vector<LoraTerm>& terms) {
  int64_t rank = 0;
  for (const LoraTerm& term : terms) rank += term.down.shape[0];
  return round_up(rank, LowRank::kRankMultiple);
}

// A matrix whose rows `fill` writes, over zeros.
Binding computed(const LoraTerm& term, Shape shape, Tensor& to, int64_t first,
                 std::function<void(int64_t row, std::span<float>)> fill) {
  const int64_t cols = shape[1];
  const auto read = [cols, fill = std::move(fill)](int64_t offset, std::span<std::byte> bytes) {
    const std::span values(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float));
    std::ranges::fill(values, 0.0F);
    fill(offset / sizeof(float) / cols, values);
  };
  return {term.weight->parts[term.part].name,
          WeightKind::kMatrix,
          {term.down.origin, "F32", DType::kF32, std::move(shape), read},
          {},
          &to,
          first};
}

Binding bind_down(const std::vector<LoraTerm>& terms, Tensor& to, int first_rank) {
  const int64_t cols = to.cols;
  return computed(terms[0], {padded_rank(terms), cols}, to, first_rank,
                  [terms, cols](int64_t row, std::span<float> rest) {
                    for (const LoraTerm& term : terms) {
                      const int64_t count =
                          std::clamp<int64_t>(term.down.shape[0] - row, 0, rest.size() / cols);
                      if (count > 0) term.down.read_floats(row * cols, rest.first(count * cols));
                      rest = rest.subspan(count * cols);
                      row = std::max<int64_t>(row - term.down.shape[0], 0);
                    }
                  });
}

Binding bind_up(const std::vector<LoraTerm>& terms, Tensor& to) {
  const int64_t cols = to.cols;
  return computed(terms[0], {to.rows, cols}, to, 0,
                  [terms, cols](int64_t first, std::span<float> rows) {
                    int64_t col = 0;
                    for (const LoraTerm& term : terms) {
                      const int64_t rank = term.up.shape[1];
                      std::vector<float> values(rows.size() / cols * rank);
                      term.up.read_floats(first * rank, values);
                      for (size_t i = 0; i < values.size(); ++i)
                        rows[i / rank * cols + col + i % rank] = values[i] * term.factor;
                      col += rank;
                    }
                  });
}

// `down` goes through the inverse of what the layer's input does, as the weight has.
void bind_adapter(const Layer& layer, const TermsByPart& parts, bool is_segment,
                  const std::vector<float>& smoothing, Adapter& adapter,
                  std::vector<Binding>& bindings) {
  int ranks = 0;
  for (const auto& [part, terms] : parts) {
    int first_output = 0;
    for (size_t i = 0; i < part && !is_segment; ++i)
      first_output += terms[0].weight->parts[i].shape[0];
    adapter.parts.push_back({Tensor::shaped(DType::kBf16, terms[0].up.shape[0], padded_rank(terms)),
                             first_output, ranks});
    ranks += padded_rank(terms);
  }
  adapter.down = Tensor::shaped(layer.input.type, ranks, layer.weight.cols);
  auto next = adapter.parts.begin();
  for (const auto& [part, terms] : parts) {
    bindings.push_back(bind_up(terms, next->up));
    Binding& down = bindings.emplace_back(bind_down(terms, adapter.down, next++->first_rank));
    down.column_factors = inverse_of(smoothing);
    down.rotation = layer.input.rotation;
  }
}

std::map<const Layer*, std::vector<float>> smoothing_by_layer(const OpenModel& model) {
  std::map<const Layer*, std::vector<float>> all;
  for (const BoundLayer* bound : model.layers()) {
    const auto& encoding = [&](size_t part) { return bound->bindings[part].values.encoding; };
    all[bound->layer] = encoding(0) ? encoding(0)->smoothing : bound->recipe.smoothing;
    for (size_t i = 0; i < bound->layer->segments.size(); ++i) {
      if (encoding(i)) all[&bound->layer->segments[i]] = encoding(i)->smoothing;
    }
  }
  return all;
}

}  // namespace

Adapters::Adapters(const OpenModel& model, std::vector<Lora> loras, Observer& observer)
    : loras_(std::move(loras)) {
  const WeightList& encoder = model.weights_of("text_encoder");
  std::map<Layer*, TermsByPart> by_layer;
  for (const auto& [file, weight] : loras_) {
    stamps_.push_back(stamp_of(file));
    const Location location = Location::resolve(file, observer);
    if (!std::isfinite(weight))
      fail("{}: a weight of {} is not possible. Give a number.", file, weight);
    if (!location.is_file()) fail("{}: is a folder. Name the LoRA's file in it.", file);
    for (LoraTerm& term : read_lora(location.fetch(), model.weights_of("transformer"), encoder)) {
      term.factor *= weight;
      Layer* layer = term.weight->owner;
      reach_the_encoder_ |= std::ranges::count(encoder.weights(), layer, &Weight::owner) > 0;
      by_layer[layer->segments.empty() ? layer : &layer->segments[term.part]][term.part].push_back(
          term);
    }
  }
  auto smoothing = smoothing_by_layer(model);
  for (const auto& [layer, parts] : by_layer) {
    const bool is_segment = parts.begin()->second[0].weight->owner != layer;
    bind_adapter(*layer, parts, is_segment, smoothing[layer], adapters_[layer], bindings_);
  }
  require_finite(bindings_, observer);
  for (auto& [layer, adapter] : adapters_) layer->adapter = &adapter;
}

bool Adapters::are(const std::vector<Lora>& loras) const {
  return loras == loras_ && std::ranges::equal(stamps_, loras, {}, {}, [](const Lora& lora) {
           return stamp_of(lora.file);
         });
}

int64_t Adapters::bytes() const { return resident_bytes(bindings_); }

void Adapters::load(Backend& backend, Observer& observer) {
  memory_ = load_weights(bindings_, backend, "load LoRA", observer);
}

Adapters::~Adapters() {
  for (auto& [layer, adapter] : adapters_) layer->adapter = nullptr;
}

}  // namespace linocut
