#include "models/text/vision.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/pixels.h"
#include "models/rotary.h"

namespace linocut {
namespace {

class QwenVision final : public VisionTower {
 public:
  QwenVision(const Config& host, const std::string& usual, bool coarse_rotary, WeightList& list);
  static std::optional<Config> infer(const Shapes& shapes, const Config& host) {
    return shapes.has("visual.pos_embed.weight") ? std::optional(host) : std::nullopt;
  }

  Sight see(Context& context, const Image& image) const override;

 private:
  static constexpr int kPatch = 16;
  static constexpr int kFrames = 2;
  static constexpr int kGroupSide = 2;  // patches of one token
  static constexpr int kGroup = kGroupSide * kGroupSide;
  static constexpr float kEps = 1e-6F;

  struct Block {
    op::Norm attention_norm, mlp_norm;
    QkvLayer qkv;
    Layer out, up, down;
  };

  struct Merger {
    op::Norm norm;  // over a patch, or over a group
    Layer in, out;

    std::vector<uint8_t> run(Context& context, const Tensor& x) const;
  };

  static Grid size_for(Grid image);
  Buffer positions_of(Context& context, Grid patches) const;

  int width_;
  int table_side_;
  std::vector<float> frequencies_;  // of rows, and of columns
  Layer embedding_;
  StoredTensor table_;
  std::vector<Block> blocks_;
  std::vector<int> taps_;
  std::vector<Merger> mergers_;  // the last block's, and then each tap's
};

QwenVision::QwenVision(const Config& host, const std::string& usual, bool coarse_rotary,
                       WeightList& list) {
  const Config config =
      host.has("vision_config") ? host.child("vision_config") : Config(usual, host.origin());
  config.require("hidden_act", R"("gelu_pytorch_tanh")");
  config.require("patch_size", "16");
  config.require("temporal_patch_size", "2");
  config.require("spatial_merge_size", "2");
  width_ = read_width(config, "hidden_size", op::kMaxRowWidth / kGroup);
  const op::Heads heads = read_heads(config, "num_heads", width_);
  frequencies_ = rotary_frequencies(heads.dim / 2, 1e4, coarse_rotary);
  const int mlp_width = read_width(config, "intermediate_size");
  const int text_width =
      read_width(host, host.has("text_config") ? "text_config.hidden_size" : "hidden_size");
  table_side_ = std::sqrt(config.integer("num_position_embeddings", 4, 1 << 16, 2304));
  blocks_.resize(config.integer("depth", 1, 1024));
  if (config.count("deepstack_visual_indexes") > 0)
    taps_ = config.integers("deepstack_visual_indexes", 0, blocks_.size() - 1);
  if (std::ranges::adjacent_find(taps_, std::greater_equal()) != taps_.end())
    config.refuse("deepstack_visual_indexes", "rising numbers");

  list.allow_prefixes({"model."});
  list.confine_to("visual.");
  list.patch_embedding(embedding_, "visual.patch_embed.proj", width_, {3, kFrames, kPatch, kPatch});
  list.host_table(table_, "visual.pos_embed.weight", {table_side_ * table_side_, width_});
  for (size_t i = 0; i < blocks_.size(); ++i) {
    Block& block = blocks_[i];
    const std::string name = fmt::format("visual.blocks.{}.", i);
    declare_layer_norm(list, block.attention_norm, name + "norm1", width_, kEps);
    list.large_linear(block.qkv.layer, {name + "attn.qkv"}, {3 * width_}, width_, Bias::kYes);
    block.qkv.heads = heads;
    list.large_linear(block.out, {name + "attn.proj"}, {width_}, width_, Bias::kYes);
    declare_layer_norm(list, block.mlp_norm, name + "norm2", width_, kEps);
    list.large_linear(block.up, {name + "mlp.linear_fc1"}, {mlp_width}, width_, Bias::kYes);
    list.large_linear(block.down, {name + "mlp.linear_fc2"}, {width_}, mlp_width, Bias::kYes);
  }
  mergers_.resize(1 + taps_.size());
  for (size_t i = 0; i < mergers_.size(); ++i) {
    const std::string name =
        i == 0 ? "visual.merger." : fmt::format("visual.deepstack_merger_list.{}.", i - 1);
    const int joined = kGroup * width_;
    declare_layer_norm(list, mergers_[i].norm, name + "norm", i == 0 ? width_ : joined, kEps);
    list.large_linear(mergers_[i].in, {name + "linear_fc1"}, {joined}, joined, Bias::kYes);
    list.large_linear(mergers_[i].out, {name + "linear_fc2"}, {text_width}, joined, Bias::kYes);
  }
}

// As its processor chooses.
Grid QwenVision::size_for(Grid image) {
  constexpr double kToken = kPatch * kGroupSide;
  constexpr double kLeastPixels = 65536;
  const auto nearest = [](int side) -> int { return std::nearbyint(side / kToken) * kToken; };
  const Grid size{nearest(image.width), nearest(image.height)};
  if (size.cells() >= kLeastPixels) return size;
  const double factor = std::sqrt(kLeastPixels / image.cells());
  const auto enlarged = [&](int side) -> int { return std::ceil(side * factor / kToken) * kToken; };
  return {enlarged(image.width), enlarged(image.height)};
}

// The table is stretched over the patches, corner to corner.
Buffer QwenVision::positions_of(Context& context, Grid patches) const {
  const std::vector<float> table =
      context.is_rehearsal() ? std::vector<float>() : table_.read_all();
  const auto between = [&](int index, int count) {
    const float at = 1.0F * index * (table_side_ - 1) / (count - 1);
    const int first = std::min<int>(at, table_side_ - 2);
    return std::pair(first, at - first);
  };
  return context.upload(
      DType::kBf16, patches.cells(), width_, [&](int64_t index, std::span<float> to) {
        const Grid place = place_of_square(index, patches, kGroupSide);
        const auto [left, right] = between(place.width, patches.width);
        const auto [top, down] = between(place.height, patches.height);
        const float* upper = &table[(top * table_side_ + left) * to.size()];
        const float* lower = upper + table_side_ * to.size();
        for (size_t i = 0; i < to.size(); ++i) {
          to[i] = (1 - down) * ((1 - right) * upper[i] + right * upper[to.size() + i]) +
                  down * ((1 - right) * lower[i] + right * lower[to.size() + i]);
        }
      });
}

std::vector<uint8_t> QwenVision::Merger::run(Context& context, const Tensor& x) const {
  // Rows of the arena may be padded, and those of one group must not be.
  const Buffer groups = context.make(DType::kBf16, 1, x.rows * x.cols);
  const bool joins_first = norm.gain.cols > x.cols;
  context.run(op::RowPass{
      .x = x, .norm = joins_first ? op::Norm() : norm, .out = groups.with_cols(x.cols)});
  Buffer y =
      input_for(context, in,
                {.x = groups.with_cols(kGroup * x.cols), .norm = joins_first ? norm : op::Norm()});
  y = linear(context, std::move(y), in);
  context.run(op::Map{.x = y, .function = op::Function::kGelu, .out = y});
  return context.download_bytes(project(context, std::move(y), out));
}

Sight QwenVision::see(Context& context, const Image& image) const {
  context.progress("see", 0, 1);
  const Grid size = size_for(size_of(image));
  const Grid patches{size.width / kPatch, size.height / kPatch};
  const Buffer x = positions_of(context, patches);
  const Image seen = context.is_rehearsal() ? Image{size.width, size.height}
                                            : resized(image, size, Filter::kBicubic);
  add_projection(context, upload_squares(context, seen, kPatch, kFrames, kGroupSide), embedding_,
                 x);

  const RotaryTable rotary(context, {frequencies_, frequencies_}, op::Pairing::kHalves, x.rows,
                           [&](int index) {
                             const auto [col, row] = place_of_square(index, patches, kGroupSide);
                             return RotaryTable::Position{1.0 * row, 1.0 * col};
                           });
  Sight sight{{patches.width / kGroupSide, patches.height / kGroupSide}, {{}}};
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    Buffer y = input_for(context, block.qkv.layer, {.x = x, .norm = block.attention_norm});
    add_projection(context,
                   full_attention(context, std::move(y), block.qkv, rotary.of_tokens(0, x.rows)),
                   block.out, x);
    y = input_for(context, block.up, {.x = x, .norm = block.mlp_norm});
    add_projection(context, linear(context, std::move(y), block.up, DType::kBf16, /*gelu=*/true),
                   block.down, x);
    if (std::ranges::contains(taps_, static_cast<int>(i)))
      sight.layers.push_back(mergers_[sight.layers.size()].run(context, x));
  }
  sight.layers[0] = mergers_[0].run(context, x);
  context.progress("see", 1, 1);
  return sight;
}

}  // namespace

Part qwen_vision_tower(const std::string& config, bool coarse_rotary) {
  return part<QwenVision>("", config, coarse_rotary);
}

}  // namespace linocut
