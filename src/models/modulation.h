#pragma once

#include "ops/context.h"
#include "weights/weight_list.h"

// What a step's time becomes. It is computed for all steps at once, with a row for each.
namespace linocut {

// Cosines and sines of a time, through two layers.
struct TimeEmbedder {
  static constexpr int kFrequencies = 128;

  Layer in, out;

  void declare(WeightList& list, const std::string& first, const std::string& second, int hidden,
               int width, Bias bias = Bias::kYes);
  // In FP32. With `coarse`, each frequency is rounded to BF16.
  Buffer embed(Context& context, std::span<const double> times, double scale,
               bool coarse = false) const;
};

// layer(function(embedded)), in FP32
Buffer modulate(Context& context, const Tensor& embedded, op::Function function,
                const Layer& layer);

// A modulation's output, as equal parts.
class Modulation {
 public:
  Modulation() = default;
  Modulation(Buffer values, int width) : values_(std::move(values)), width_(width) {}

  // Part `first`, and every `stride`th after it, becomes function(part).
  void transform(Context& context, int first, int stride, op::Function function) const;
  Tensor part(int index) const { return values_.slice_cols(int64_t{index} * width_, width_); }
  Tensor at(int step, int index) const { return part(index).slice_rows(step, 1); }

 private:
  Buffer values_;
  int width_ = 0;
};

// Around one branch: x += gate * branch(norm(x))
struct Adaptation {
  op::Norm norm;
  Tensor gate;
};

// For branches that each have a shift, a scale and a gate, around a layer norm without weights.
class ShiftScaleGate {
 public:
  static constexpr int kParts = 3;

  ShiftScaleGate(Context& context, Buffer values, int width, float eps);
  Adaptation at(int step, int branch) const;

 private:
  Modulation parts_;
  float eps_;
};

}  // namespace linocut
