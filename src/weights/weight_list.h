#pragma once

#include <string>
#include <vector>

#include "formats/stored.h"
#include "ops/layer.h"

namespace linocut {

enum class WeightKind : uint8_t {
  kVector,  // FP32; parts lie side by side
  kMatrix,  // dense, or quantized if it is a large layer's; parts are stacked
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
  float addend = 0;               // to each element of a vector, as it loads
  Layer* owner = nullptr;         // of any linear layer's matrix
  // A gain or matrix, if there is one, whose elements or rows each scale one input and nothing
  // else.
  std::string feeder;
};

enum class Bias : uint8_t { kNo, kYes };

// The tensors that a component expects, and the members that receive them. It drives loading,
// quantizing, inspecting and synthetic weights. Declaring a weight gives its member a shape.
class WeightList {
 public:
  using Names = std::vector<std::string>;
  // Replacements, each made once and in order, that turn a name into another program's. Parts of a
  // weight that get the same name are one tensor there. "^" matches the start.
  using Naming = std::vector<std::pair<std::string, std::string>>;

  explicit WeightList(DType dense_type = DType::kBf16) : dense_type_(dense_type) {}

  void vector(Tensor& to, const std::string& name, const Shape& shape, float addend = 0);
  // Each name is a layer's, without ".weight". Their outputs stand one after another.
  void linear(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs,
              Bias bias = Bias::kYes);
  // One that may be quantized.
  void large_linear(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs,
                    Bias bias = Bias::kNo);
  // One that is stored as a 1x1 convolution.
  void pointwise(Layer& to, const Names& layers, const Shape& outputs, int64_t inputs);
  // A convolution whose patches do not overlap, as a linear layer over each.
  void patch_embedding(Layer& to, const std::string& layer, int64_t outputs, const Shape& patch);
  // Says that the latest layer feeds attention that can run in 8 bits.
  void mark_packable() { weights_.back().packable = true; }
  // Names the latest layer's feeder, without ".weight".
  void mark_feeder(const std::string& name) { weights_.back().feeder = name + ".weight"; }
  void convolution(Layer& to, const std::string& layer, int64_t outputs, int64_t inputs,
                   bool upsampling = false);
  void host_table(StoredTensor& to, const std::string& name, const Shape& shape);

  // Tensors whose names start like this are known, and not needed.
  void ignore(const std::string& prefix) { ignored_.push_back(prefix); }
  // Tensors whose names do not start like this are another component's.
  void confine_to(const std::string& prefix) { scope_ = prefix; }
  // Files may put one of these before any name. The first that matches counts.
  void allow_prefixes(Names prefixes) { optional_prefixes_ = std::move(prefixes); }

  // The first is ComfyUI's.
  void add_naming(Naming naming) { namings_.push_back(std::move(naming)); }

  DType dense_type() const { return dense_type_; }
  const std::vector<Weight>& weights() const { return weights_; }
  std::string without_prefix(const std::string& name) const;
  // The name itself, and then under each naming.
  Names aliases_of(const std::string& name) const;
  const Names& ignored() const { return ignored_; }
  bool ignores(const std::string& name) const;

 private:
  void matrix(Layer& to, const Names& layers, const Shape& outputs, const Shape& inputs);
  void biases(Tensor& to, const Names& layers, const Shape& outputs);
  void add(WeightKind kind, std::vector<Weight::Part> parts, Tensor& to, const Tensor& shape);

  DType dense_type_;
  std::vector<Weight> weights_;
  Names ignored_;
  std::string scope_;
  Names optional_prefixes_;
  std::vector<Naming> namings_;
};

}  // namespace linocut
