#pragma once

#include <variant>

#include "core/grid.h"
#include "core/tensor.h"

// The operations that models are written in. Arithmetic is FP32. Activations are BF16 unless a
// comment says otherwise, and gains and biases are FP32 vectors. An optional tensor may be empty.
namespace linocut {

// What a layer's input goes through first. Its weight has been through the inverse.
struct InputForm {
  DType type = DType::kBf16;  // FP8 and INT8 get a scale for each row
  // Optional: a factor for each channel. With several rows, and then in 8 bits with no rotation,
  // each makes the input of one of the layer's segments, from that of the one before.
  Tensor smoothing;
  int rotation = 1;  // the width of each Hadamard group, a power of 4 up to 256

  static constexpr int kMostCopies = 4;
  int copies() const { return smoothing.empty() ? 1 : smoothing.rows; }
};

// Adds reduced up^T to a layer's outputs from `first` on. Both are BF16, and as wide as the rank.
struct LowRank {
  static constexpr int kRankMultiple = 32;
  static constexpr int kMostTerms = 4;

  Tensor reduced;  // a row for each token
  Tensor up;       // a row for each output
  int first = 0;

  LINOCUT_SHARED bool meets(int output, int count) const {
    return output + count > first && output < first + up.rows;
  }
};

// What a product takes of a layer: y = x weight^T + bias + any low-rank terms. The weight is in the
// input's type.
struct Affine {
  Tensor weight;  // [outputs, inputs]
  Tensor bias;    // optional
  int term_count = 0;
  LowRank terms[LowRank::kMostTerms];

  Affine outputs(int64_t first, int64_t count) const {
    Affine part = *this;
    part.weight = weight.slice_rows(first, count);
    part.bias = bias.slice_cols(first, count);
    for (LowRank& term : part.terms) term.first -= first;
    return part;
  }
};

namespace op {

// Row-wise operations and attention heads need widths that are multiples of this.
constexpr int kWidthMultiple = 8;
constexpr int kMaxRowWidth = 32768;
constexpr int kHeadDim = 128;  // the width that attention is fastest at
constexpr int kMaxHeadDim = 256;
constexpr int kMaxGroupNormChannels = 2048;

// out (+)= gate * gelu(layer(x)). An FP32 input is multiplied as TF32 on a card.
struct Linear {
  Tensor x;
  Affine layer;
  Tensor out;               // BF16 or FP32
  bool accumulate = false;  // then `out` is FP32 only if x is
  Tensor gate;              // optional: a factor for each column
  bool gelu = false;        // in its tanh form
};

// How the two halves of a layer's output, a and b, become one.
enum class Gating : uint8_t {
  kSilu,     // silu(a) * b
  kBounded,  // 25 tanh(a / 25) * 4 tanh(b / 4) * sigmoid(b)
};

struct GatedLinear {
  Tensor x;
  Affine layer;
  Tensor out;
  Gating gating = Gating::kSilu;
  bool only_b = false;  // the layer is the second half, and `out` holds a
};

// The heads of a row of [queries | keys | values].
struct Heads {
  int queries = 0;
  int keys = 0;  // and as many values
  int dim = 0;
  // Each query head is followed by one whose sigmoid multiplies its result.
  bool gated = false;

  LINOCUT_SHARED int query_slot(int head) const { return gated ? 2 * head : head; }
  LINOCUT_SHARED int first_key() const { return query_slot(queries); }
  LINOCUT_SHARED int key_slot(int head) const { return first_key() + head / (queries / keys); }
  LINOCUT_SHARED int slots() const { return first_key() + 2 * keys; }
  LINOCUT_SHARED int qkv_width() const { return slots() * dim; }
};

// Which channels of a head turn together: (2j, 2j + 1), or (j, j + pairs).
enum class Pairing : uint8_t { kAdjacent, kHalves };

// A rotary embedding over up to three axes. Pair j of a head turns by frequencies[j] times the
// token's position on the axis that j belongs to.
struct Rotary {
  Tensor positions;     // FP32 [tokens, 3]
  Tensor frequencies;   // FP32 [1, pairs]; channels past the pairs stay as they are
  int second_axis = 0;  // its first pair
  int third_axis = 0;
  Pairing pairing = Pairing::kAdjacent;
  // The axes take turns instead, and the two numbers say where each one's turns end.
  bool interleaved = false;

  LINOCUT_SHARED int axis_of(int pair) const {
    if (!interleaved) return (pair >= second_axis) + (pair >= third_axis);
    return pair < (pair % 3 == 1 ? second_axis : third_axis) ? pair % 3 : 0;
  }
};

// What happens to each query and key head: RMS norm, then the rotary embedding.
struct HeadRotation {
  Heads heads;
  Tensor query_gain;  // without the gains, there is no norm
  Tensor key_gain;
  float eps = 0;
  Rotary rotary;
};

// 8-bit attention, for plain heads of kHeadDim that turn throughout: INT8 queries with a scale for
// each token, mean-centred INT8 keys with one for each group of tokens, and FP8 values with one for
// each head. A weight is the FP8 number whose code is its score in eighths of an octave, which is
// within 3% of an exponential, and a row is divided by the sum of those same numbers.
//
// Between its two operations, qkv is `packed`: its layout is the back end's own, and it needs
// memory for a multiple of kPackedPadding rows.
constexpr int kPackedGroup = 16;
constexpr int kPackedPadding = 192;
constexpr int kCodesPerOctave = 8;
constexpr int kLargestWeightCode = 112;  // where a row's largest score is put

// The [keys | values] of earlier tokens, which every query sees. Packed, they are kPackedHeadBytes
// for each head, with memory for a multiple of kPackedPadding rows and a value scale of their own.
struct Prefix {
  static constexpr int kPackedHeadBytes = 144;

  Tensor heads;
  Tensor key_centre;  // if packed: FP32, and what later tokens' keys are centred by too

  bool is_packed() const { return !key_centre.empty(); }
};

struct PackPrefix {
  Tensor heads;
  Prefix out;
};

// out = [queries | keys | values] of x, and then the rows of `appended`
struct QkvLinear {
  Tensor x;
  Affine layer;
  HeadRotation rotation;
  Tensor out;
  bool packed = false;
  Tensor appended;    // optional: an earlier result that is not packed
  Tensor key_centre;  // optional: that of a packed prefix
};

// Softmax attention at scale dim^-0.5, for the first out.rows tokens. Consecutive query heads share
// a key head. The keys come in two segments, each read where it lies, so a sequence that is causal
// by blocks is one operation for each block.
struct Attention {
  Tensor qkv;
  Heads heads;
  bool causal = false;
  Tensor out;
  bool packed = false;
  Prefix prefix;  // optional, and packed if qkv is
};

// The gated delta rule (Yang et al., 2024). Each value head keeps a state S, and for each token:
//   S *= exp(-exp(log_rate) * softplus(decay + decay_bias))
//   S += k (sigmoid(strength) * (v - S^T k))^T;  out = S^T q / sqrt(key_dim)
// where q and k have been scaled to length 1. Consecutive value heads share a query and key head.
struct DeltaRule {
  static constexpr int kMaxDim = 128;
  static constexpr float kEps = 1e-6F;

  Tensor qkv;
  int key_heads = 0;
  int key_dim = 0;
  Tensor decay;  // [tokens, value heads]
  Tensor strength;
  Tensor log_rate;
  Tensor decay_bias;
  Tensor out;

  LINOCUT_SHARED int value_heads() const { return decay.cols; }
  LINOCUT_SHARED int value_dim() const { return out.cols / decay.cols; }
};

// out = softmax(scale * scores), by rows
struct Softmax {
  Tensor scores;  // FP32
  float scale = 1;
  Tensor out;  // BF16 or FP32
};

// RMS norm, or layer norm if centred, times a gain, plus a bias, and then perhaps through SiLU.
struct Norm {
  Tensor gain;
  float eps = 0;
  bool centred = false;
  Tensor bias;  // optional
  bool silu = false;
};

// A block's result that has yet to join the residual stream, through a plain RMS norm.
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
  InputForm form;  // of `out`, whose copies stand one below another
};

// A weight in a type that the tensor cores take: any as BF16, or FP4 as INT8 or FP8.
struct Expand {
  Tensor weight;
  Tensor out;
};

enum class Resampling : uint8_t {
  kNone,
  // Of the image enlarged 2x by repetition. Each of an output pixel's four phases then sees only
  // 2x2 input pixels, so the weight holds four 2x2 filters: [phase * outputs, 2 * 2 * padded
  // inputs].
  kUp,
  // At every second pixel of an image with even sides, which is padded only right and below.
  kDown,
};

// A 3x3 convolution with zero padding. The weight is [outputs, 3 * 3 * padded inputs].
struct Convolution {
  Tensor x;
  Grid grid;  // of x
  Affine layer;
  Resampling resampling = Resampling::kNone;
  Tensor out;
  bool accumulate = false;

  int taps_per_side() const { return resampling == Resampling::kUp ? 2 : 3; }
  int phases_per_side() const { return resampling == Resampling::kUp ? 2 : 1; }
  int stride() const { return resampling == Resampling::kDown ? 2 : 1; }
  // Where the filter is put, for each phase.
  Grid places() const { return {grid.width / stride(), grid.height / stride()}; }
};

struct GroupNorm {
  Tensor x;  // BF16 or FP32
  int groups = 0;
  float eps = 0;
  Tensor gain;
  Tensor bias;
  bool silu = false;
  Tensor out;  // may be `x`
};

// out = the mean of x's rows, in FP32
struct MeanRow {
  Tensor x;
  Tensor out;
};

// The rest work element by element, on BF16 or FP32.

enum class Function : uint8_t { kIdentity, kSilu, kOnePlus, kTanh, kSigmoid, kGelu };

// out = function(x) * gain + bias. Each of the two is optional, and has one row or as many as x.
struct Map {
  Tensor x;
  Function function = Function::kIdentity;
  Tensor gain;
  Tensor out;  // may be any of the inputs
  Tensor bias;
};

// out = function(each channel under a filter of its own, with zero padding)
struct DepthwiseConvolution {
  Tensor x;
  Grid grid;
  Grid taps;
  Grid before;     // how many of the taps lie left of a pixel, and above it
  Tensor filters;  // one row: [channel, tap]
  Tensor bias;     // optional
  Function function = Function::kIdentity;
  Tensor out;
};

// Copies an image's pixels into windows, one after another, or with `join` back out of them.
// Windows that reach past the image's edge repeat it.
struct Windows {
  Tensor image;
  Grid grid;
  Grid window;
  Tensor windows;
  bool join = false;
};

// Enlarges an image 2x by spreading its channels over space. They are first repeated until there
// are `phases` for each output channel, of which the last four fill a square of pixels.
struct Spread {
  Tensor x;
  Grid grid;  // of x
  int phases = 4;
  Tensor out;
};

// The reverse. Each channel becomes `phases`, of which the last four are a square's pixels and the
// rest are zero, and runs of those are averaged. With one phase the image keeps its size.
struct Condense {
  Tensor x;
  Grid grid;  // of x
  int phases = 4;
  Tensor out;
};

// Guidance, every sampler and the clean estimate are all such sums.
struct WeightedSum {
  static constexpr int kMostTerms = 8;

  Tensor out;    // may be any of the terms
  Tensor fault;  // optional: one FP32 value, set to 1 if a result is not finite
  int count = 0;
  Tensor terms[kMostTerms];
  float weights[kMostTerms];
};

// From bytes to [-1, 1].
struct FromPixels {
  Tensor x;
  Tensor out;
};

// From FP32 in [-1, 1] to bytes. `out` is one row of packed pixels.
struct ToPixels {
  Tensor x;
  Tensor out;
  Tensor fault;           // as in WeightedSum
  bool truncate = false;  // in place of rounding
};

}  // namespace op

using Op = std::variant<op::Linear, op::GatedLinear, op::QkvLinear, op::PackPrefix, op::Attention,
                        op::DeltaRule, op::Softmax, op::RowPass, op::Expand, op::Convolution,
                        op::GroupNorm, op::MeanRow, op::Map, op::DepthwiseConvolution, op::Windows,
                        op::Spread, op::Condense, op::WeightedSum, op::FromPixels, op::ToPixels>;

}  // namespace linocut
