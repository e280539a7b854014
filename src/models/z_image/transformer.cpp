#include "models/z_image/transformer.h"

#include <cmath>

#include "models/layers.h"

namespace linocut::z_image {
namespace {

using op::Function;

// The reference fixes these two, whatever norm_eps says.
constexpr float kHeadNormEps = 1e-5F;
constexpr float kFinalNormEps = 1e-6F;

// out = [layer(x), pad, pad, ...]
void embed(Context& context, const Tensor& x, const Layer& layer, const Tensor& pad,
           const Tensor& out) {
  const int64_t padding = out.rows - x.rows;
  context.run(op::Linear{.x = x, .layer = layer, .out = out.slice_rows(0, x.rows)});
  if (padding == 0) return;
  context.run(op::Map{.x = pad.repeat_row(padding), .out = out.slice_rows(x.rows, padding)});
}

}  // namespace

Transformer::Transformer(Context& context, const TransformerConfig& config, const Weights& weights,
                         std::span<const Buffer> prompts, Grid patches,
                         std::span<const float> times)
    : config_(config),
      weights_(weights),
      patches_(patches),
      image_rows_(round_up(patches.cells(), kSequenceMultiple)) {
  modulate(context, times.first(times.size() - 1));
  for (const Buffer& encoded : prompts) prompts_.push_back(refine(context, encoded));
}

// Folds each step's scales and gates into the gains of the norms that they follow.
void Transformer::modulate(Context& context, std::span<const float> times) {
  constexpr int kFrequencies = kTimeFeatures / 2;
  const int steps = times.size();
  Buffer time = context.upload(DType::kBf16, steps, kTimeFeatures, [&](int64_t step, auto to) {
    for (int k = 0; k < kFrequencies; ++k) {
      const double angle =
          config_.time_scale * times[step] * std::pow(1e4, -1.0 * k / kFrequencies);
      to[k] = std::cos(angle);
      to[kFrequencies + k] = std::sin(angle);
    }
  });
  time = project(context, std::move(time), weights_.time_in, DType::kF32);
  time = project(context, map(context, time, Function::kSilu), weights_.time_out, DType::kF32);

  final_gains_ =
      project(context, map(context, time, Function::kSilu), weights_.final_modulation, DType::kF32);
  context.run(op::Map{.x = final_gains_, .function = Function::kOnePlus, .out = final_gains_});

  block_gains_ =
      project(context, map(context, time, Function::kIdentity), weights_.modulation, DType::kF32);
  for (size_t i = 0; i < weights_.image_blocks.size() * kGainCount; ++i) {
    const size_t which = i % kGainCount;
    const bool gate = which == kAttentionOut || which == kMlpOut;
    const Tensor part = block_gains_.slice_cols(i * config_.width, config_.width);
    context.run(op::Map{part, gate ? Function::kTanh : Function::kOnePlus,
                        weights_.image_blocks[i / kGainCount].gains[which], part});
  }
}

Gains Transformer::gains_at(int step, int block) const {
  Gains gains;
  for (int i = 0; i < kGainCount; ++i) {
    gains[i] = block_gains_.slice_rows(step, 1).slice_cols((block * kGainCount + i) * config_.width,
                                                           config_.width);
  }
  return gains;
}

// Text row i stands at (i + 1, 0, 0), patches at (text rows + 1, row, column), and the image's
// padding at the origin.
RotaryTable Transformer::make_rotary(Context& context, int text_rows) const {
  const auto position = [&](int token) -> RotaryTable::Axes {
    if (token >= image_rows_) return {static_cast<int>(token - image_rows_) + 1, 0, 0};
    if (token >= patches_.cells()) return {0, 0, 0};
    return {text_rows + 1, token / patches_.width, token % patches_.width};
  };
  const std::vector<int>& widths = config_.axis_widths;
  return {context,
          {widths[0], widths[1], widths[2]},
          config_.rope_theta,
          op::Pairing::kAdjacent,
          image_rows_ + text_rows,
          position};
}

Transformer::Prompt Transformer::refine(Context& context, const Tensor& encoded) const {
  const int rows = round_up(encoded.rows, kSequenceMultiple);
  Prompt prompt{make_rotary(context, rows), context.make(rows, config_.width)};
  const op::RowPass norm{.x = encoded, .norm = {weights_.text_gain, config_.eps}};
  embed(context, input_for(context, weights_.text_embedder, norm), weights_.text_embedder,
        weights_.text_pad, prompt.text);
  Stream stream{prompt.text, prompt.rotary.of_tokens(image_rows_, rows)};
  for (const Block& block : weights_.text_blocks) run(context, block, block.gains, stream);
  context.run(stream.pass());
  return prompt;
}

void Transformer::run(Context& context, const Block& block, const Gains& gains,
                      Stream& stream) const {
  const float eps = config_.eps;
  const op::HeadRotation rotation{config_.heads, block.query_gain, block.key_gain, kHeadNormEps,
                                  stream.rotary};
  Buffer y = input_for(context, block.qkv, stream.pass({gains[kAttentionIn], eps}));
  y = self_attention(context, std::move(y), block.qkv, rotation, /*causal=*/false);
  stream.branch = project(context, std::move(y), block.out);
  stream.branch_norm = {gains[kAttentionOut], eps};

  y = input_for(context, block.gate_up, stream.pass({gains[kMlpIn], eps}));
  y = gated_units(context, std::move(y), block.gate_up);
  stream.branch = project(context, std::move(y), block.down);
  stream.branch_norm = {gains[kMlpOut], eps};
}

void Transformer::predict(Context& context, int step, int prompt, const Tensor& latent,
                          const Tensor& velocity) const {
  const auto& [rotary, text] = prompts_[prompt];
  const Buffer x = context.make(image_rows_ + text.rows, config_.width);
  const auto run_blocks = [&](int first, int count, int64_t rows) {
    Stream stream{x.slice_rows(0, rows), rotary.of_tokens(0, rows)};
    for (int i = first; i < first + count; ++i) {
      run(context, weights_.image_blocks[i], gains_at(step, i), stream);
    }
    return stream;
  };

  embed(context, map(context, latent, Function::kIdentity), weights_.patch_embedder,
        weights_.image_pad, x.slice_rows(0, image_rows_));
  context.run(op::Map{.x = text, .out = x.slice_rows(image_rows_, text.rows)});
  context.run(run_blocks(0, config_.refiner_layers, image_rows_).pass());
  const Stream joint = run_blocks(config_.refiner_layers, config_.layers, x.rows);

  const op::Norm final_norm{final_gains_.slice_rows(step, 1), kFinalNormEps, /*centred=*/true};
  const Buffer y = input_for(context, weights_.final_linear, joint.pass(final_norm));
  context.run(op::Linear{y.slice_rows(0, latent.rows), weights_.final_linear, velocity});
}

}  // namespace linocut::z_image
