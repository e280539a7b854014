#pragma once

#include <variant>

#include "core/tensor.h"

// The operations that models are written in. Arithmetic is FP32. Activations are BF16 unless a
// comment says otherwise, and gains and biases are FP32 vectors. An optional tensor may be empty.
namespace linocut {

// What a layer's input goes through first. Its weight has been through the inverse.
struct InputForm {
  DType type = DType::kBf16;  // FP8 and INT8 get a scale for each row
  Tensor smoothing;           // optional: a factor for each channel
  int rotation = 1;           // the width of each Hadamard group, a power of 4 up to 256
};

// y = x weight^T + bias. An operation needs the weight in its input's type.
struct Layer {
  Tensor weight;  // [outputs, inputs]
  Tensor bias;    // optional
  InputForm input;
  bool eight_bit_attention = false;  // on its output, if that is queries, keys and values
};

struct Grid {
  int width = 0;
  int height = 0;

  LINOCUT_SHARED int64_t cells() const { return int64_t{width} * height; }
};

namespace op {

// Row-wise operations and attention heads need widths that are multiples of this.
constexpr int kWidthMultiple = 8;
constexpr int kMaxRowWidth = 32768;
constexpr int kMaxHeadDim = 128;
constexpr int kMaxGroupNormChannels = 2048;

// out = layer(x) + residual
struct Linear {
  Tensor x;
  Layer layer;
  Tensor out;       // BF16 or FP32
  Tensor residual;  // optional; may be `out`
};

// out = silu(gate) * up, where the weight holds the gate's rows and then up's.
struct GatedLinear {
  Tensor x;
  Tensor weight;
  Tensor out;
};

struct Heads {
  int queries = 0;
  int keys = 0;  // and as many values
  int dim = 0;

  LINOCUT_SHARED int qkv_width() const { return (queries + 2 * keys) * dim; }
};

// Which channels of a head turn together: (2j, 2j + 1), or (j, j + dim / 2).
enum class Pairing : uint8_t { kAdjacent, kHalves };

// A rotary embedding over up to three axes. Pair j of a head turns by frequencies[j] times the
// token's position on the axis that j belongs to.
struct Rotary {
  Tensor positions;     // FP32 [tokens, 3]
  Tensor frequencies;   // FP32 [1, dim / 2]
  int second_axis = 0;  // its first pair
  int third_axis = 0;
  Pairing pairing = Pairing::kAdjacent;

  LINOCUT_SHARED int axis_of(int pair) const {
    return (pair >= second_axis) + (pair >= third_axis);
  }
};

// What happens to each query and key head: RMS norm, then the rotary embedding.
struct HeadRotation {
  Heads heads;
  Tensor query_gain;
  Tensor key_gain;
  float eps = 0;
  Rotary rotary;
};

// 8-bit attention, for heads of kMaxHeadDim: INT8 queries with a scale for each token, mean-centred
// INT8 keys and FP8 values with one for each group of tokens, and FP8 weights. Between its two
// operations, qkv is `packed`: its layout is the back end's own, and its rows are padded.
constexpr int kPackedGroup = 16;
constexpr int kPackedPadding = 192;
constexpr int kPackedWeightLog2 = 7;  // where a row's largest weight is put

// out = [queries | keys | values] of x
struct QkvLinear {
  Tensor x;
  Tensor weight;
  HeadRotation rotation;
  Tensor out;
  bool packed = false;
};

// Softmax attention at scale dim^-0.5. Consecutive query heads share a key head.
struct Attention {
  Tensor qkv;
  Heads heads;
  bool causal = false;
  Tensor out;
  bool packed = false;
};

// out = softmax(scale * scores), by rows
struct Softmax {
  Tensor scores;  // FP32
  float scale = 1;
  Tensor out;
};

// RMS norm, or layer norm if centred, times a gain.
struct Norm {
  Tensor gain;
  float eps = 0;
  bool centred = false;
};

// A block's result that has yet to join the residual stream.
struct Branch {
  Tensor values;
  Norm norm;
};

// All that lies between two matrix products, in one trip through memory. Each part is optional:
//   x += branch.norm(branch.values);  out = quantize(rotate(norm(x) * smoothing))
struct RowPass {
  Tensor x;
  Branch branch;
  Norm norm;
  Tensor out;
  InputForm form;  // of `out`
};

// A weight in a type that the tensor cores take: FP8 as BF16, or FP4 as INT8.
struct Expand {
  Tensor weight;
  Tensor out;
};

// A 3x3 convolution with zero padding. The weight is [outputs, 3 * 3 * padded inputs].
//
// With `upsample`, the same convolution of the image enlarged 2x by repetition. Each of an output
// pixel's four phases then sees only 2x2 input pixels, so the weight holds four 2x2 filters:
// [phase * outputs, 2 * 2 * padded inputs].
struct Convolution {
  Tensor x;
  Grid grid;  // of x
  Layer layer;
  bool upsample = false;
  Tensor out;       // BF16 or FP32
  Tensor residual;  // optional; may be `out`

  int taps_per_side() const { return upsample ? 2 : 3; }
  int phases_per_side() const { return upsample ? 2 : 1; }
};

struct GroupNorm {
  Tensor x;
  int groups = 0;
  float eps = 0;
  Tensor gain;
  Tensor bias;
  bool silu = false;
  Tensor out;  // may be `x`
};

enum class Function : uint8_t { kIdentity, kSilu, kOnePlus, kTanh };

// out = function(x) * gain. Either side is BF16 or FP32.
struct Map {
  Tensor x;
  Function function = Function::kIdentity;
  Tensor gain;  // optional
  Tensor out;   // may be `x`
};

// latent += dt * (negative + guidance * (positive - negative)), all in FP32
struct EulerStep {
  Tensor latent;
  Tensor positive;
  Tensor negative;  // optional: without it, latent += dt * positive
  float guidance = 1;
  float dt = 0;
  Tensor fault;  // one FP32 value, set to 1 if a result is not finite
};

// From FP32 in [-1, 1] to bytes. `out` is one row of packed pixels.
struct ToPixels {
  Tensor x;
  Tensor out;
  Tensor fault;  // as in EulerStep
};

}  // namespace op

using Op = std::variant<op::Linear, op::GatedLinear, op::QkvLinear, op::Attention, op::Softmax,
                        op::RowPass, op::Expand, op::Convolution, op::GroupNorm, op::Map,
                        op::EulerStep, op::ToPixels>;

}  // namespace linocut
