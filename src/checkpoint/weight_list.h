#pragma once

#include <string>
#include <vector>

#include "checkpoint/stored.h"
#include "ops/ops.h"

namespace linocut {

enum class WeightKind : uint8_t {
  kVector,  // FP32; parts lie side by side
  kMatrix,  // BF16, or quantized if it is a large layer's; parts are stacked
  kFilter,  // as op::Convolution takes it
  kUpsamplingFilter,
  kHostTable,  // stays in its file, and is read a row at a time
};

// One tensor in memory, made of one or more tensors in a file.
struct Weight {
  struct Part {
    std::string name;
    Shape shape;
  };

  WeightKind kind;
  std::vector<Part> parts;
  Tensor* tensor = nullptr;
  bool packable = false;          // it feeds attention that can run in 8 bits
  Layer* layer = nullptr;         // if it may be quantized
  StoredTensor* table = nullptr;  // for kHostTable
};

// The tensors that a component expects, and the members that receive them. It drives loading,
// quantizing, inspecting and synthetic weights. Declaring a weight gives its member a shape.
class WeightList {
 public:
  using Names = std::vector<std::string>;

  void vector(Tensor& to, const std::string& name, const Shape& shape);
  // Each name is a layer's, without ".weight". Their outputs stand one after another.
  void linear(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs);
  // One without a bias, which may be quantized.
  void large_linear(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs);
  // Says that the latest layer feeds attention that can run in 8 bits.
  void mark_packable() { weights_.back().packable = true; }
  void convolution(Layer& to, const std::string& layer, int64_t outputs, int64_t inputs, int side,
                   bool upsampling = false);
  void host_table(StoredTensor& to, const std::string& name, const Shape& shape);

  // Tensors whose names start like this are known, and not needed.
  void ignore(const std::string& prefix) { ignored_.push_back(prefix); }
  // Files may put this before any name.
  void allow_prefix(const std::string& prefix) { optional_prefix_ = prefix; }

  const std::vector<Weight>& weights() const { return weights_; }
  const std::string& optional_prefix() const { return optional_prefix_; }
  bool ignores(const std::string& name) const;

 private:
  void matrix(Tensor& to, const Names& layers, const Shape& outputs, int64_t inputs);
  void add(WeightKind kind, std::vector<Weight::Part> parts, Tensor& to, const Tensor& shape);

  std::vector<Weight> weights_;
  Names ignored_;
  std::string optional_prefix_;
};

}  // namespace linocut
