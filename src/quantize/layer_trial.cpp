#include "quantize/layer_trial.h"

#include <algorithm>
#include <cmath>

#include "core/distance.h"
#include "core/parallel.h"
#include "models/layers.h"
#include "weights/loader.h"
#include "weights/streaming.h"

namespace linocut {
namespace {

std::vector<double> column_squares(const BoundLayer& layer, Observer& observer) {
  const std::vector<Piece> pieces = cut_into_pieces(layer.bindings);
  std::vector<double> total(layer.layer->weight.cols);
  std::vector<std::vector<double>> by_piece(pieces.size(), total);
  stream(pieces.size(), "", observer, [&](int64_t i) {
    for_each_row(pieces[i], [&sums = by_piece[i]](int64_t, const float* row) {
      for (size_t k = 0; k < sums.size(); ++k) sums[k] += double{row[k]} * row[k];
    });
  });
  for (const auto& sums : by_piece) {
    std::transform(sums.begin(), sums.end(), total.begin(), total.begin(), std::plus<>());
  }
  return total;
}

// Each channel's size beside the median one's. The floor keeps a channel that was silent during
// calibration from being amplified without bound.
std::vector<double> relative_sizes(std::vector<double> squares, double floor) {
  std::vector<double> sorted = squares;
  std::nth_element(sorted.begin(), sorted.begin() + sorted.size() / 2, sorted.end());
  const double median = sorted[sorted.size() / 2];
  for (double& value : squares) value = median > 0 ? std::max(std::sqrt(value / median), floor) : 1;
  return squares;
}

// A few huge output channels would otherwise be all that is measured, so none counts for more than
// four times the median one.
std::vector<float> channel_weights(const float* exact, Rows rows) {
  std::vector<double> squares(rows.cols);
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* values = exact + row * rows.stride;
    for (int64_t col = 0; col < rows.cols; ++col) squares[col] += double{values[col]} * values[col];
  }
  std::vector<float> weights;
  for (const double size : relative_sizes(squares, 4)) weights.push_back(1 / size);
  return weights;
}

}  // namespace

double error_by_rows(const float* found, const float* exact, Rows rows) {
  const std::vector<float> weights = channel_weights(exact, rows);
  std::vector<float> a(rows.cols);
  std::vector<float> b(rows.cols);
  double mean = 0;
  for (int64_t row = 0; row < rows.count; ++row) {
    std::transform(weights.begin(), weights.end(), found + row * rows.stride, a.begin(),
                   std::multiplies<>());
    std::transform(weights.begin(), weights.end(), exact + row * rows.stride, b.begin(),
                   std::multiplies<>());
    mean += squared_error_share(a, b) / rows.count;
  }
  // An output that is not finite is wholly wrong.
  return std::isfinite(mean) ? std::sqrt(mean) : 1;
}

LayerTrial::LayerTrial(const BoundLayer& dense, const Activations& activations, Backend& backend,
                       Workspace& workspace, Observer& observer)
    : dense_(dense),
      activations_(activations),
      backend_(backend),
      workspace_(workspace),
      observer_(observer),
      dense_output_(output_of(dense, {})) {}

// After rotation, a product's error goes with the lengths of its two operands' rows. These factors
// make the product of those lengths least.
std::vector<float> LayerTrial::smoothing() const {
  const std::vector<double> inputs = relative_sizes(activations_.squares, 1e-2);
  const std::vector<double> weights = relative_sizes(column_squares(dense_, observer_), 1e-4);
  std::vector<float> factors(inputs.size());
  for (size_t k = 0; k < factors.size(); ++k) factors[k] = std::sqrt(weights[k] / inputs[k]);
  return factors;
}

std::vector<float> LayerTrial::output_of(const BoundLayer& dense, const LayerRecipe& recipe) const {
  Layer layer;
  const auto weights =
      load_weights(with_recipe(dense, recipe, layer).bindings, backend_, "", observer_);
  layer.bias = {};  // it is not loaded, and quantizing leaves it alone
  const auto& rows = activations_.held_out;
  std::vector<float> output;
  const Work work = [&](Context& context) {
    Buffer x = context.upload(
        DType::kBf16, rows.size(), layer.weight.cols,
        [&](int64_t row, auto to) { std::copy(rows[row].begin(), rows[row].end(), to.begin()); });
    output = context.download_floats(project(context, std::move(x), layer, DType::kF32));
  };
  workspace_.run(work, working_bytes(work));
  return output;
}

LayerRecipe LayerTrial::measured(LayerRecipe recipe) const {
  recipe.error = error_of(output_of(dense_, recipe));
  return recipe;
}

double LayerTrial::error_of(const std::vector<float>& output) const {
  const int64_t width = dense_.layer->weight.rows;
  std::vector<double> errors(dense_.bindings.size());
  parallel_for(errors.size(), worker_count(), [&](int64_t i, int) {
    const Binding& part = dense_.bindings[i];
    const Rows rows{std::ssize(activations_.held_out), part.values.shape[0], width};
    errors[i] = error_by_rows(&output[part.first], &dense_output_[part.first], rows);
  });
  return std::ranges::max(errors);
}

}  // namespace linocut
