#include "models/z_image/transformer.h"

namespace linocut::z_image {
namespace {

using op::Function;

// The reference fixes it, whatever norm_eps says.
constexpr float kFinalNormEps = 1e-6F;

// out = [layer(x), pad, pad, ...]
void embed(Context& context, const Tensor& x, const Layer& layer, const Tensor& pad,
           const Tensor& out) {
  const int64_t padding = out.rows - x.rows;
  linear_into(context, x, layer, out.slice_rows(0, x.rows));
  if (padding == 0) return;
  context.run(op::Map{.x = pad.repeat_row(padding), .out = out.slice_rows(x.rows, padding)});
}

}  // namespace

Transformer::Transformer(Context& context, const Weights& weights, std::span<const Buffer> prompts,
                         Grid patches, const Schedule& schedule)
    : weights_(weights),
      patches_(patches),
      image_rows_(round_up(patches.cells(), kSequenceMultiple)) {
  fold_modulation(context, std::span(schedule.times).first(schedule.steps()));
  for (const Buffer& encoded : prompts) prompts_.push_back(refine(context, encoded));
}

// Folds each step's scales and gates into the gains of the norms that they follow.
void Transformer::fold_modulation(Context& context, std::span<const float> times) {
  const int width = weights_.width;
  const Buffer time = weights_.time.embed(context, times, weights_.time_scale);
  final_gains_ = {modulate(context, time, Function::kSilu, weights_.final_modulation), width};
  final_gains_.transform(context, 0, 1, Function::kOnePlus);

  block_gains_ = {modulate(context, time, Function::kIdentity, weights_.modulation), width};
  for (size_t i = 0; i < weights_.image_blocks.size() * kGainCount; ++i) {
    const size_t which = i % kGainCount;
    const bool gate = which == kAttentionOut || which == kMlpOut;
    const Tensor part = block_gains_.part(i);
    context.run(op::Map{part, gate ? Function::kTanh : Function::kOnePlus,
                        weights_.image_blocks[i / kGainCount].gains[which], part});
  }
}

Gains Transformer::gains_at(int step, int block) const {
  Gains gains;
  for (int i = 0; i < kGainCount; ++i) gains[i] = block_gains_.at(step, block * kGainCount + i);
  return gains;
}

// Text row i stands at (i + 1, 0, 0), patches at (text rows + 1, row, column), and the image's
// padding at the origin.
RotaryTable Transformer::make_rotary(Context& context, int text_rows) const {
  const auto position = [&](int token) -> RotaryTable::Position {
    if (token >= image_rows_) return {token - image_rows_ + 1.0, 0, 0};
    if (token >= patches_.cells()) return {0, 0, 0};
    const int row = token / patches_.width;
    return {text_rows + 1.0, 1.0 * row, 1.0 * (token % patches_.width)};
  };
  return {context, weights_.axes, op::Pairing::kAdjacent, image_rows_ + text_rows, position};
}

Transformer::Prompt Transformer::refine(Context& context, const Tensor& encoded) const {
  const int rows = round_up(encoded.rows, kSequenceMultiple);
  Prompt prompt{make_rotary(context, rows), context.make(rows, weights_.width)};
  const op::RowPass norm{.x = encoded, .norm = {weights_.text_gain, weights_.eps}};
  embed(context, input_for(context, weights_.text_embedder, norm), weights_.text_embedder,
        weights_.text_pad, prompt.text);
  Stream stream{prompt.text, prompt.rotary.of_tokens(image_rows_, rows)};
  for (const Block& block : weights_.text_blocks) run(context, block, block.gains, stream);
  context.run(stream.pass());
  return prompt;
}

void Transformer::run(Context& context, const Block& block, const Gains& gains,
                      Stream& stream) const {
  const float eps = weights_.eps;
  Buffer y = input_for(context, block.qkv.layer, stream.pass({gains[kAttentionIn], eps}));
  y = full_attention(context, std::move(y), block.qkv, stream.rotary);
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
  const Buffer x = context.make(image_rows_ + text.rows, weights_.width);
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
  context.run(run_blocks(0, weights_.refiner_layers, image_rows_).pass());
  const Stream joint = run_blocks(weights_.refiner_layers, weights_.layers, x.rows);

  const op::Norm final_norm{final_gains_.at(step, 0), kFinalNormEps, /*centred=*/true};
  const Buffer y = input_for(context, weights_.final_linear, joint.pass(final_norm));
  linear_into(context, y.slice_rows(0, latent.rows), weights_.final_linear, velocity);
}

}  // namespace linocut::z_image
