#include "runtime/low_rank.h"

#include <algorithm>
#include <utility>

#include "formats/encoded.h"
#include "weights/loader.h"
#include "weights/row_math.h"

namespace linocut {
namespace {

// One part of a weight gains factor * up * down.
struct LoraTerm {
  const Weight* weight;
  size_t part;
  StoredTensor down;  // [rank, inputs]
  StoredTensor up;    // [the part's outputs, rank]
  float factor;
};

// Each part's terms, which join into one of their ranks' sum.
using TermsByPart = std::map<size_t, std::vector<LoraTerm>>;

int padded_rank(const std::vector<LoraTerm>& terms) {
  int64_t rank = 0;
  for (const LoraTerm& term : terms) rank += term.down.shape[0];
  return round_up(rank, LowRank::kRankMultiple);
}

// A matrix whose rows `fill` writes, over zeros.
Binding bind_rows(const LoraTerm& term, Shape shape, Tensor& to, int64_t first, RowWriter fill) {
  const auto write = [fill = std::move(fill)](int64_t row, std::span<float> values) {
    std::ranges::fill(values, 0.0F);
    fill(row, values);
  };
  return {.name = term.weight->parts[term.part].name,
          .kind = WeightKind::kMatrix,
          .values = computed(term.down.origin, std::move(shape), write),
          .weight = &to,
          .first = first};
}

Binding bind_down(const std::vector<LoraTerm>& terms, Tensor& to, int first_rank) {
  const int64_t cols = to.cols;
  return bind_rows(terms[0], {padded_rank(terms), cols}, to, first_rank,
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
  return bind_rows(terms[0], {to.rows, cols}, to, 0,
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
    for (size_t i = 0; i < bound->names.size(); ++i)
      all[&bound->layer_of(i)] = bound->smoothing_of(i);
  }
  return all;
}

}  // namespace

LowRankTerms::LowRankTerms(const OpenModel& model, std::span<const Update> updates) {
  std::map<Layer*, TermsByPart> by_layer;
  for (const auto& [change, weight, parts, in_encoder, strength] : updates) {
    int64_t first = 0;
    for (const Weight::Part& own : parts) {
      const size_t part = &own - weight->parts.data();
      Layer* layer =
          weight->owner->segments.empty() ? weight->owner : &weight->owner->segments[part];
      by_layer[layer][part].push_back({weight, part, change[Role::kDown],
                                       slice_rows(change[Role::kUp], first, own.shape[0]),
                                       change.scale * strength});
      first += own.shape[0];
    }
  }
  auto smoothing = smoothing_by_layer(model);
  for (const auto& [layer, parts] : by_layer) {
    const bool is_segment = parts.begin()->second[0].weight->owner != layer;
    bind_adapter(*layer, parts, is_segment, smoothing[layer], adapters_[layer], bindings_);
  }
}

int64_t LowRankTerms::bytes() const { return resident_bytes(bindings_); }

void LowRankTerms::load(Backend& backend, Observer& observer) {
  memory_ = load_weights(bindings_, backend, "load LoRA", observer);
}

std::map<const Layer*, const Adapter*> LowRankTerms::by_layer() const {
  std::map<const Layer*, const Adapter*> all;
  for (const auto& [layer, adapter] : adapters_) all[layer] = &adapter;
  return all;
}

}  // namespace linocut
