#include "models/modulation.h"

#include <cmath>

#include "core/elements.h"
#include "models/layers.h"

namespace linocut {

void TimeEmbedder::declare(WeightList& list, const std::string& first, const std::string& second,
                           int hidden, int width, Bias bias) {
  list.linear(in, {first}, {hidden}, 2 * kFrequencies, bias);
  list.linear(out, {second}, {width}, hidden, bias);
}

Buffer TimeEmbedder::embed(Context& context, std::span<const double> times, double scale,
                           bool coarse) const {
  Buffer features =
      context.upload(DType::kBf16, times.size(), 2 * kFrequencies, [&](int64_t step, auto to) {
        for (int k = 0; k < kFrequencies; ++k) {
          const double frequency = std::pow(1e4, -1.0 * k / kFrequencies);
          const double angle = scale * static_cast<float>(times[step]) *
                               (coarse ? from_bf16(to_bf16(frequency)) : frequency);
          to[k] = std::cos(angle);
          to[kFrequencies + k] = std::sin(angle);
        }
      });
  return modulate(context, project(context, std::move(features), in, DType::kF32),
                  op::Function::kSilu, out);
}

Buffer modulate(Context& context, const Tensor& embedded, op::Function function,
                const Layer& layer) {
  return project(context, map(context, embedded, function), layer, DType::kF32);
}

void Modulation::transform(Context& context, int first, int stride, op::Function function) const {
  const Tensor parts = values_.with_cols(stride * width_).slice_cols(first * width_, width_);
  context.run(op::Map{.x = parts, .function = function, .out = parts});
}

ShiftScaleGate::ShiftScaleGate(Context& context, Buffer values, int width, float eps)
    : parts_(std::move(values), width), eps_(eps) {
  parts_.transform(context, 1, kParts, op::Function::kOnePlus);
}

Adaptation ShiftScaleGate::at(int step, int branch) const {
  const auto part = [&](int index) { return parts_.at(step, branch * kParts + index); };
  return {{part(1), eps_, /*centred=*/true, part(0)}, part(2)};
}

}  // namespace linocut
